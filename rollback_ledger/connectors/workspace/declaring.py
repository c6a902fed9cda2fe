"""Declares an action whose changes a `Folder` records, with the handlers that undo them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rollback_ledger.connectors.capturing import declare_capturing
from rollback_ledger.connectors.files.errors import explaining
from rollback_ledger.connectors.workspace import abandoned, turns, undoing
from rollback_ledger.connectors.workspace.copies import LostCopy
from rollback_ledger.connectors.workspace.folder import journal_of
from rollback_ledger.connectors.workspace.journal import directory_for
from rollback_ledger.connectors.workspace.present import Present
from rollback_ledger.connectors.workspace.processes import left_running
from rollback_producers import disk
from rollback_producers.action import Action
from rollback_producers.catalog import Catalog
from rollback_producers.errors import Conflict, RetryAfter
from rollback_producers.step import Step
from rollback_schemas.vocabulary import Reversibility

_SECONDS_UNTIL_NEXT_LOOK_FOR_PROCESSES = 0.5


def declare_folder_action(
    catalog: Catalog,
    function: Callable[..., Any],
    *,
    before_intent: Callable[[Step], None] | None = None,
    **options: Any,
) -> Action:
    """`function` has a parameter `folder`, and its result has the keys of `Changes.as_result`.

    Only its undos take a turn in the folder. `options` are as for the catalog's decorators.
    """
    options = {"timeout": 600, "attempts": 3, **options}

    @contextmanager
    def guard(step: Step) -> Iterator[None]:
        root, site = _root(step), disk.site_of(step)
        if step.before is not None:
            with turns.locked(site, directory_for(site, root), action.terms.timeout):
                yield
            return
        if before_intent is not None:
            before_intent(step)
        yield

    action = declare_capturing(
        catalog,
        function,
        Reversibility.FILE_STATE,
        changed_something=lambda result: bool(result["changed"]),
        stands=_stands,
        undo=_undo,
        guard=guard,
        **options,
    )
    return action


def _stands(step: Step) -> bool:
    """A step with no record stands, so that its undo is called and says what is wrong."""
    root = _root(step)
    with journal_of(root, disk.site_of(step)) as journal:
        record = journal.steps.get(step.idempotency_key)
        if record is None or record.recorded is None or record.pending or (step.in_doubt and record.recorded.unseen):
            return True
        with Present(bytes(root), journal.copies) as present:
            return bool(undoing.standing(journal, record, present))


def _undo(step: Step) -> None:
    root, site = _root(step), disk.site_of(step)
    with explaining(root, site, "The undo is not finished."), journal_of(root, site) as journal:
        record = journal.steps.get(step.idempotency_key)
        if record is None:
            raise LostCopy(f"The snapshot was pruned, or lost from {journal.directory}, so nothing was undone.")
        running = left_running(step.idempotency_key) if step.in_doubt else ()
        if running and record.recorded is None:
            raise _StillRunning(", ".join(running))
        abandoned.close_all(journal, root)
        if record.recorded is None:
            abandoned.close(journal, root, record)
        undoing.undo(journal, bytes(root), record)
        # Its process did not get as far as recording these as a true side effect.
        unreported = [*record.recorded.unseen] if step.in_doubt and record.recorded else []
        if unreported := unreported + [f"It left {name} running." for name in running]:
            raise Conflict(f"The folder was restored, but the step did more. {' '.join(unreported)}")


class _StillRunning(RetryAfter):
    def __init__(self, processes: str) -> None:
        super().__init__(_SECONDS_UNTIL_NEXT_LOOK_FOR_PROCESSES)
        self._processes = processes

    def __str__(self) -> str:
        return f"The command has outlived its agent, and may still change the folder. End {self._processes}, and retry."


def _root(step: Step) -> Path:
    return Path(step.args["folder"])
