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
from rollback_ledger.connectors.workspace.journal import StepRecord, directory_for
from rollback_ledger.connectors.workspace.present import Present
from rollback_ledger.connectors.workspace.processes import left_running
from rollback_producers import disk
from rollback_producers.action import Action
from rollback_producers.catalog import Catalog
from rollback_producers.step import Step
from rollback_schemas.vocabulary import Reversibility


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
        if record is None or record.recorded is None or record.pending or _unreported(step, record):
            return True
        with Present(bytes(root), journal.copies) as present:
            return bool(undoing.standing(journal, record, present))


def _undo(step: Step) -> None:
    root, site = _root(step), disk.site_of(step)
    with explaining(root, site, "The undo is not finished."), journal_of(root, site) as journal:
        record = journal.steps.get(step.idempotency_key)
        if record is None:
            raise LostCopy(f"The snapshot was pruned, or lost from {journal.directory}, so nothing was undone.")
        abandoned.close_all(journal, root)
        if record.recorded is None:
            abandoned.close_after_grace(journal, root, record)
        undoing.undo(journal, bytes(root), record, _unreported(step, record))


def _unreported(step: Step, record: StepRecord) -> tuple[str, ...]:
    """The process of a step in doubt may not have got as far as recording these as a true side effect."""
    if not step.in_doubt or record.recorded is None:
        return ()
    return record.recorded.unseen or tuple(f"It left {name} running." for name in left_running(record.began.key))


def _root(step: Step) -> Path:
    return Path(step.args["folder"])
