"""The events that a run's decisions put into the log of its parent or a child, and a bulk rollback's into its runs'."""

from collections.abc import Iterator

from rollback_processors.changes import Change
from rollback_processors.core import RunState
from rollback_processors.core.run.family import NO_FAMILY
from rollback_schemas import events
from rollback_schemas.bulk import SUBJECT_PREFIX
from rollback_schemas.envelope import Event, wrap
from rollback_schemas.records import Payload

SOURCE = "rollback-ledger/relay"


def may_relay(run: RunState) -> bool:
    return run.family is not NO_FAMILY or run.bulk is not None


def request_from(record: RunState, run_id: str) -> Event:
    """What a requested bulk rollback tells one of its runs. It is always the same event, and so counts once."""
    bulk, bulk_id = record.bulk, record.id.removeprefix(SUBJECT_PREFIX)
    if bulk is None or bulk.request is None:
        raise ValueError(f"{record.id} has not been requested.")
    data = events.RollbackRequested(by=bulk.request.by, reason=bulk.request.reason, bulk=bulk_id)
    return wrap(data, id=record.id, source=SOURCE, run_id=run_id, time=bulk.requested_time)


def relayed(change: Change) -> Iterator[Event]:
    """Their ids come from the decision, so one that is sent again counts once."""
    run, cause = change.after, change.event
    if not may_relay(run) or run.importing or run.refusal is not None:
        return
    if isinstance(cause.data, events.BulkAdvanced) and run.bulk is not None:
        yield from (request_from(run, run_id) for run_id in run.bulk.lists[cause.data.lists - 1])
    for index, (run_id, data) in enumerate(_messages(change)):
        yield wrap(data, id=f"{cause.id[:180]}/{index}", source=SOURCE, run_id=run_id, time=cause.time.timestamp())


def _messages(change: Change) -> Iterator[tuple[str, Payload]]:
    run, data = change.after, change.event.data
    if isinstance(data, events.ChildRecalled):
        yield data.child, events.RunRecalled(parent=run.id, undo=data.undo)
    elif isinstance(data, events.ParentNotified):
        yield from _report(run)
    elif change.before.importing and run.status is not None and not run.status.settled:
        # The history may end between a decision and its relay.
        for child in run.family.children_after():
            if child.recalled_at is not None and child.stands:
                yield child.id, events.RunRecalled(parent=run.id, undo=child.has_its_turn)
    elif isinstance(data, events.RunRecalled) and change.before.failed and run.status and run.status.settled:
        yield from _report(run)  # Its parent cannot have heard that it has ended.


def _report(run: RunState) -> Iterator[tuple[str, Payload]]:
    parent, notice = run.family.parent, run.family.notice
    if parent is not None and notice is not None:
        app, standing = run.agent.app, notice.values()
        yield (
            parent.run_id,
            events.ChildReported(handle=str(parent), child=run.id, app=app, has_acted=run.has_acted, **standing),
        )
