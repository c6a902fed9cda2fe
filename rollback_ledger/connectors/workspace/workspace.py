"""A workspace as an agent uses it."""

import asyncio
import contextvars
import os
import subprocess
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, Unpack

from rollback_ledger.connectors.drilling import drilled_as
from rollback_ledger.connectors.files.errors import FileRefused, recordable
from rollback_ledger.connectors.workspace.blocks import Block, children_of, on_a_thread
from rollback_ledger.connectors.workspace.commands import judge, led_outside
from rollback_ledger.connectors.workspace.folder import Folder
from rollback_ledger.connectors.workspace.masking import masked
from rollback_ledger.connectors.workspace.policy import WorkspacePolicy, load_policy
from rollback_ledger.connectors.workspace.processes import Finished, left_running, run_command
from rollback_ledger.connectors.workspace.steps import Steps
from rollback_ledger.connectors.workspace.turns import taking_turn, turn_in
from rollback_producers import disk
from rollback_producers.action import Action
from rollback_producers.catalog import Catalog
from rollback_producers.clock import Duration, to_seconds
from rollback_producers.run import Run, current_run
from rollback_producers.step import Step, current_step
from rollback_schemas.errors import InvalidInput, LedgerError

StrPath = str | os.PathLike[str]

_SECONDS_FOR_AN_UNDO = 600


class RunOptions(TypedDict, total=False):
    cwd: StrPath | None
    env: Mapping[str, str] | None
    input: str | bytes | None
    timeout: Duration | None
    check: bool


class Workspace:
    """A folder in which each command or block of code is a step that can be undone. Use it inside a run.

    Args:
        actions: the app's catalog. Its workers then know how to undo these steps.
        policy: what is left out, the size limits and more known commands, or the path of a TOML file that has them.
        name: what the names of its actions begin with.
        timeout: for each command, and for waiting until another step has left the folder.
    """

    def __init__(
        self,
        actions: Catalog,
        folder: StrPath,
        *,
        policy: WorkspacePolicy | StrPath | None = None,
        name: str = "workspace",
        timeout: Duration = 600,
    ) -> None:
        if not isinstance(actions, Catalog):
            raise InvalidInput(f"Workspace takes a Catalog and then a folder, not {type(actions).__name__}.")
        self.folder = recordable(os.path.realpath(_checked_path(folder, "folder").expanduser()))
        if self.folder == self.folder.parent:
            raise InvalidInput("The whole file system cannot be a workspace. Give a project's folder.")
        if policy is None or isinstance(policy, WorkspacePolicy):
            self.policy = policy or WorkspacePolicy()
        else:
            self.policy = load_policy(_checked_path(policy, "policy"))
        self._timeout = to_seconds(timeout, "timeout")
        self._steps = Steps(actions, name, max(self._timeout, _SECONDS_FOR_AN_UNDO))

    def __repr__(self) -> str:
        return f"Workspace({str(self.folder)!r})"

    def _as_a_drill(self, command: str, **options: Unpack[RunOptions]) -> tuple[Action, dict[str, Any]]:
        """A drill's ledger has this one action, so it cannot record a true side effect."""
        call, declared = _Command(self, command, options), self._steps.command
        if call.judgement.beyond:
            raise InvalidInput(
                f"A drill could not undo all of it, so it was not run. {' '.join(call.judgement.beyond)}"
            )

        @contextmanager
        def guard(step: Step) -> Iterator[None]:
            folder = Folder(self.folder, disk.site_of(step), self.policy)
            turn = taking_turn(folder, self._timeout, is_plain=True) if step.before is None else nullcontext()
            with turn, declared.guard(step):
                yield

        def perform(folder: str, command: str) -> dict[str, Any]:
            step = current_step()
            call.execute(step.idempotency_key)
            turn = turn_in(self.folder, disk.site_of(step))
            assert turn is not None
            changes = turn.record()
            if more := [*changes.unseen, *call.found_afterwards()]:
                assert declared.undo is not None
                declared.undo(step)
                raise LedgerError(f"The folder was restored, but the command did more. {' '.join(more)}")
            return changes.as_result()

        return replace(declared, function=perform, guard=guard), {"folder": str(self.folder), "command": call.shown}

    @drilled_as(_as_a_drill)
    def run(self, command: str, **options: Unpack[RunOptions]) -> subprocess.CompletedProcess[str]:
        """Run a command with bash in the folder, as a step. It returns whatever the exit status, unless `check`.

        `cwd` is a folder within the workspace. `env`, `input`, `timeout` and `check` are as for `subprocess.run`.
        Raises `FileRefused`, and runs nothing, if the folder can have no snapshot.
        """
        steps = self._steps
        run, call = current_run(steps.command), _Command(self, command, options)
        folder, beyond = self._folder_in(run), [masked(reason, call.env) for reason in call.judgement.beyond]
        if (own := folder.endangered(call.judgement.may_remove, call.judgement.written)) is not None:
            raise FileRefused(
                f"The command may remove or change {own}, where the ledger keeps its records, so it was not run. "
                "Narrow the command, or keep the ledger outside the folder."
            )
        with steps.recording(
            run, folder, steps.command, call.shown, patience=self._timeout, is_plain=not beyond
        ) as work:
            work.only_reads = call.only_reads
            try:
                with steps.going_beyond(run, folder, call.shown, beyond) if beyond else nullcontext():
                    finished = call.execute(work.key)
                work.result["exit_status"] = finished.returncode
            finally:
                work.left_running, work.found_afterwards = left_running(work.key), call.found_afterwards()
        if finished.timed_out:
            raise subprocess.TimeoutExpired(call.shown, call.timeout, finished.stdout, finished.stderr)
        if options.get("check") and finished.returncode:
            raise subprocess.CalledProcessError(finished.returncode, call.shown, finished.stdout, finished.stderr)
        return subprocess.CompletedProcess(command, finished.returncode, finished.stdout, finished.stderr)

    async def run_async(self, command: str, **options: Unpack[RunOptions]) -> subprocess.CompletedProcess[str]:
        """As `run`. If it is cancelled, the command goes on to its end, and is recorded."""
        running = on_a_thread(partial(self.run, command, **options), contextvars.copy_context())
        return await asyncio.wrap_future(running)

    def step(self, label: str = "Python code") -> Block:
        """A block for `with` or `async with`. What changes in the folder meanwhile is one step, even if it raises."""
        if not isinstance(label, str):
            raise InvalidInput(f"A step's label must be text, not {type(label).__name__}.")
        return Block(partial(self._block, masked(label, os.environ)))

    @contextmanager
    def _block(self, label: str, thread: threading.Thread) -> Iterator[None]:
        steps = self._steps
        run = current_run(steps.block)
        folder = self._folder_in(run)
        with steps.recording(run, folder, steps.block, label, patience=self._timeout, is_plain=False) as work:
            if (turn := turn_in(folder.root, folder.site)) is not None:
                turn.thread = thread
            earlier = children_of(thread)
            try:
                yield
            finally:
                work.left_running = [child for pid, child in children_of(thread).items() if pid not in earlier]

    def _folder_in(self, run: Run) -> Folder:
        run.require_open("Nothing was run")
        session = run.parts.session
        scheme, _, path = session.log.url.partition(":///")
        return Folder(self.folder, session.site, self.policy, Path(path) if scheme == "sqlite" else None)


class _Command:
    """Checked and judged."""

    def __init__(self, workspace: Workspace, text: str, options: RunOptions) -> None:
        if not isinstance(text, str) or "\0" in text:
            raise InvalidInput("A command is one string with no NUL in it. Make one from a list with `shlex.join`.")
        if unknown := options.keys() - RunOptions.__annotations__.keys():
            raise TypeError(f"run() has no option {min(unknown)!r}. It takes {', '.join(RunOptions.__annotations__)}.")
        root, cwd, env, timeout = workspace.folder, options.get("cwd"), options.get("env"), options.get("timeout")
        self._root, self._text, self._input = root, text, options.get("input")
        self._cwd = root if cwd is None else Path(os.path.realpath(root / _checked_path(cwd, "cwd")))
        if cwd is not None and not (self._cwd.is_relative_to(root) and self._cwd.is_dir()):
            raise InvalidInput(f"`cwd` must be a folder within {root}, and {self._cwd} is not.")
        self.env = dict(os.environ if env is None else env)
        if not all(isinstance(part, str) for pair in self.env.items() for part in pair):
            raise InvalidInput("The names and values in `env` must be text.")
        if not isinstance(self._input, str | bytes | None):
            raise InvalidInput(f"`input` must be text or bytes, not {type(self._input).__name__}.")
        self.timeout = workspace._timeout if timeout is None else to_seconds(timeout, "timeout")
        self.shown = masked(text, self.env)
        judged = partial(judge, text, root=root, cwd=self._cwd, env=self.env)
        self.judgement = judged(policy=workspace.policy)
        # A command that only the policy calls read-only may write all the same.
        self.only_reads = (
            self.judgement.is_read_only and judged(policy=replace(workspace.policy, read_only=())).is_read_only
        )

    def execute(self, mark: str) -> Finished:
        return run_command(self._text, cwd=self._cwd, env=self.env, timeout=self.timeout, input=self._input, mark=mark)

    def found_afterwards(self) -> list[str]:
        return [masked(reason, self.env) for reason in led_outside(self._root, self.judgement.to_check_afterwards)]


def _checked_path(path: object, what: str) -> Path:
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or not text or "\0" in text:
        raise InvalidInput(f"`{what}` must be a path, not {path!r}.")
    return Path(text)
