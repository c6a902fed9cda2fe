"""How a workspace's work becomes steps: one of file state, and a true side effect for what that cannot undo."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rollback_ledger.connectors.files.errors import FileRefused
from rollback_ledger.connectors.workspace.declaring import declare_folder_action
from rollback_ledger.connectors.workspace.folder import Folder
from rollback_ledger.connectors.workspace.turns import Turn, taking_turn, turn_in
from rollback_producers import disk
from rollback_producers.action import Action
from rollback_producers.catalog import Catalog
from rollback_producers.declaration import build_action
from rollback_producers.recording import CallId
from rollback_producers.run import Run
from rollback_producers.step import ENCLOSING_STEPS, Step
from rollback_producers.waiting import complete
from rollback_schemas.limits import clip
from rollback_schemas.vocabulary import Reversibility

_NEXT_STEPS = (
    "Check what this did that restoring {args[folder]} does not undo, and undo that by hand: {args[command]}",
    "{args[why]}",
)


@dataclass
class Work:
    """What the code within a step tells it."""

    key: str
    result: dict[str, Any] = field(default_factory=dict)
    left_running: Sequence[str] = ()
    found_afterwards: Sequence[str] = ()
    """More reasons why it may have gone beyond the folder."""
    only_reads: bool = False
    """Then whatever changes meanwhile is likely to be someone else's work."""


class Steps:
    """The actions take the folder as an argument, so workspaces of one name share them."""

    def __init__(self, catalog: Catalog, name: str, timeout: float) -> None:
        def of_file_state(kind: str, function: Any) -> Action:
            return _declared(catalog, f"{name}.{kind}", function) or declare_folder_action(
                catalog, function, name=f"{name}.{kind}", before_intent=_begin, timeout=timeout
            )

        self.command, self.block = of_file_state("run", _command), of_file_state("step", _block)
        options = {"name": f"{name}.side_effect", "next_steps": _NEXT_STEPS}
        if (side_effect := _declared(catalog, f"{name}.side_effect", _side_effect)) is None:
            catalog.add(side_effect := build_action(_side_effect, Reversibility.TRUE_SIDE_EFFECT, options))
        self._side_effect = side_effect

    @contextmanager
    def recording(
        self, run: Run, folder: Folder, action: Action, what: str, *, patience: float, is_plain: bool
    ) -> Iterator[Work]:
        """`what` is the command or label. Within a block on the same folder, the work is part of that block's step."""
        block = _enclosing_block(run, folder)
        with nullcontext(False) if block is None else block.joined() as has_joined:
            if has_joined and block is not None and block.step is not None:
                work = Work(block.step.idempotency_key)
                try:
                    yield work
                finally:
                    self._report(run, folder, what, _late_reasons(work))
                return
        failure: BaseException | None = None
        arguments = {"folder": str(folder.root), "command" if action is self.command else "label": what}
        # The turn comes first, so that steps are numbered in the order in which they change the folder.
        with taking_turn(folder, patience, is_plain=is_plain) as turn, run.open_step(action, arguments) as opened:
            turn.place_in_run = _place_in(run)
            work = Work(opened.step.idempotency_key)
            try:
                yield work
            except BaseException as error:
                # What it changed is known all the same, so the step is not in doubt, whatever the error claims.
                failure, work.result["raised"] = error, type(error).__name__
            changes = turn.record(unsure=work.only_reads)
            self._report(run, folder, what, [*changes.unseen, *_late_reasons(work)])
            opened.result = work.result | changes.as_result()
        if failure is not None:
            raise failure

    def going_beyond(self, run: Run, folder: Folder, what: str, why: Sequence[str]) -> AbstractContextManager[object]:
        return run.open_step(self._side_effect, _arguments(folder, what, why), encloses=False)

    def _report(self, run: Run, folder: Folder, what: str, why: Sequence[str]) -> None:
        if why:
            waits = run.parts.session.blocking
            recording = complete(run.after_the_fact(self._side_effect, _arguments(folder, what, why), CallId(), waits))
            complete(recording.returned(None, waits))


def _command(folder: str, command: str) -> None:
    """These three give their actions' parameters. The work is done while a step is open."""


def _block(folder: str, label: str) -> None:
    pass


def _side_effect(folder: str, command: str, why: str) -> None:
    pass


def _declared(catalog: Catalog, name: str, function: object) -> Action | None:
    return next((action for action in catalog if (action.name, action.function) == (name, function)), None)


def _begin(step: Step) -> None:
    """Before the intent, so that a step in the log with no record at the site always means a loss."""
    turn = turn_in(Path(step.args["folder"]), disk.site_of(step))
    if turn is None:
        raise FileRefused(f"The path {step.args['folder']} holds a secret, so a step there could not be undone.")
    turn.begin(step)


def _enclosing_block(run: Run, folder: Folder) -> Turn | None:
    turn = turn_in(folder.root, folder.site)
    if turn is None or turn.step is None:
        return None
    if turn.step.id not in ENCLOSING_STEPS.get():
        if turn.thread is threading.current_thread():
            raise FileRefused(
                f"Step {turn.step.id} has {folder.root}, and cannot end while this thread waits, so nothing was run. "
                "In async code, use `await workspace.run_async(...)` and `async with workspace.step(...)`."
            )
        return None
    if turn.place_in_run != _place_in(run):
        raise FileRefused(
            f"This would be part of step {turn.step.id}, whose block it is in, so it could not be undone by itself. "
            "Nothing was run. Begin the attempt, savepoint or run outside that block."
        )
    return turn


def _place_in(run: Run) -> object:
    return run.parts.handle_here(0)


def _late_reasons(work: Work) -> list[str]:
    running = [f"It left {', '.join(work.left_running)} running."] if work.left_running else []
    return [*running, *work.found_afterwards]


def _arguments(folder: Folder, what: str, why: Sequence[str]) -> dict[str, str]:
    return {"folder": str(folder.root), "command": what, "why": clip(" ".join(why))}
