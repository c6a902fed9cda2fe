"""The events that a run's decisions put into the log of its parent or a child."""

from collections.abc import Iterator

from rollback_processors.changes import Change
from rollback_processors.core import RunState
from rollback_processors.core.run.family import NO_FAMILY
from rollback_schemas import events
from rollback_schemas.base import Payload
from rollback_schemas.envelope import Event, wrap

SOURCE = "rollback-ledger/relay"


def relayed(change: Change) -> Iterator[Event]:
    """Their ids come from the decision, so one that is sent again counts once."""
    run, cause = change.after, change.event
    if run.family is NO_FAMILY or run.importing or run.refusal is not None:
        return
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
        who = {"handle": str(parent), "child": run.id, "app": run.agent.app, "has_acted": run.has_acted}
        yield parent.run_id, events.ChildReported.model_validate(notice.model_dump() | who)
