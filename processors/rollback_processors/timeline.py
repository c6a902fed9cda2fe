"""A run's events in words."""

from collections.abc import Iterable
from datetime import UTC

from rollback_processors.changes import Change
from rollback_processors.core.run.state import Hole, StepState
from rollback_processors.differences import PROBE_WORDS
from rollback_schemas import events
from rollback_schemas.listings import Entry
from rollback_schemas.records import Payload
from rollback_schemas.vocabulary import WHOLE_RUN, CommandKind, Obstacle, Purpose, Reversibility, UndoOutcome

_LEFT_OUT = (events.RunRenewed, events.EventUnreadable, events.ParentNotified)


def timeline_of(changes: Iterable[Change]) -> list[Entry]:
    """Leaves out lease renewals, strangers' dead letters, and decisions and wake-ups that lost a race."""
    entries: list[Entry] = []
    for change in changes:
        entries += map(_set_aside, change.after.holes[len(change.before.holes) :])
        event, refusal = change.event, change.after.refusal
        is_ledgers_own = event.causationid is not None or isinstance(
            event.data, (events.UndoResumed, *events.RELAYED_EVENTS)
        )
        if isinstance(event.data, _LEFT_OUT) or (refusal is not None and is_ledgers_own):
            continue
        text = _words(event.data, change) or event.type
        step = getattr(event.data, "step", None)
        entries.append(
            Entry(
                time=event.time,
                type=event.type,
                step=step if isinstance(step, int) else None,
                text=text if refusal is None else f"Ignored, since {refusal.rstrip('.')}: {text}",
                counted=refusal is None,
            )
        )
    return entries


def _set_aside(hole: Hole) -> Entry:
    text = f"Set aside as unreadable: {hole.data.account}"
    return Entry(time=hole.event.time, type=hole.event.type, step=WHOLE_RUN, text=text, counted=True)


def _words(data: Payload, change: Change) -> str | None:
    return (
        _of_run(data, change)
        or _of_parts(data)
        or _of_family(data)
        or _of_answer(data, change)
        or _of_rollback(data)
        or _of_case(data)
    )


def _of_run(data: Payload, change: Change) -> str | None:
    match data:
        case events.RunStarted():
            parent = change.after.family.parent
            return f"Run started by {data.app}" + (f", as a child of {parent.run_id}" if parent else "")
        case events.RunPaused():
            return f"Run paused until {data.until.astimezone(UTC):%Y-%m-%d %H:%M:%S %Z}"
        case events.RunResumed():
            return "Run resumed"
        case events.RunCompleted():
            return "Run completed"
        case events.RunFailed():
            return f"Run failed{_and(data.error)}"
        case events.RunExpired() if change.before.failed:
            return "Its parent has not given it its turn within a day, so it is undone now"
        case events.RunExpired():
            return f"Run failed{_and(change.after.failure)}"
        case events.RollbackRequested():
            return f"{data.by} asked for a rollback{_and(data.reason)}"
        case events.StepDeferred():
            return f"{data.action} deferred"
        case events.StepStarted():
            prior = f"; beforehand: {_in_words(data.prior)}{_and(data.prior_error)}" if data.prior else ""
            return f"{data.action} started ({data.reversibility.replace('_', ' ')}){prior}"
        case events.StepFinished():
            return f"Result: {data.outcome}{_and(data.error)}"
        case events.ImportStarted() | events.ImportFinished():
            return "Import of history began" if change.after.importing else "Import of history ended"
    return None


def _of_parts(data: Payload) -> str | None:
    match data:
        case events.AttemptStarted():
            return f"Attempt {data.attempt} began" + (f" within attempt {data.within}" if data.within else "")
        case events.SavepointSet():
            return f"Savepoint {data.name!r} set"
        case events.RewindStarted(to=None):
            return f"Attempt {data.attempt} failed{_and(data.error)}"
        case events.RewindStarted():
            return f"The agent goes back to savepoint {data.to!r}{_and(data.error)}"
        case events.RewindRequested():
            return f"{data.by} asked to go back to savepoint {data.to!r}{_and(data.reason)}"
    return None


def _of_family(data: Payload) -> str | None:
    match data:
        case events.ChildJoined():
            return f"Run {data.child} of {data.app} joined as a child"
        case events.ChildReported():
            return f"Child {data.child} is {data.status}"
        case events.ChildRecalled():
            return f"Child {data.child} is told to {'roll back' if data.undo else 'stop, and wait for its turn'}"
        case events.ChildGivenUp():
            return f"Child {data.child} is not known to be rolled back, so a person is needed"
        case events.RunRecalled():
            return (
                f"Its parent {data.parent} {'rolls it back' if data.undo else 'stops it, and undoes newer steps first'}"
            )
        case events.RunNested():
            return f"Run {data.run_id} began inside this one. It is independent, and not covered"
    return None


def _of_answer(data: Payload, change: Change) -> str | None:
    if not isinstance(data, events.UndoReported | events.Confirmation):
        return None
    step = change.before.steps.get(data.step)
    order = step.command.order if step and step.command and step.command.id == data.command else None
    is_look = order is not None and order.kind == CommandKind.LOOK
    match data:
        case events.UndoReported(outcome=UndoOutcome.POSTPONED):
            return f"The undo waits for its turn{_and(data.error)}"
        case events.UndoReported(outcome=UndoOutcome.HELD):
            return f"The undo is held{_and(data.error)}"
        case events.UndoReported(outcome=UndoOutcome.PRIOR_DOUBTED):
            return f"Not undone, since the read before the action is in doubt{_and(data.error)}"
        case events.UndoReported(outcome=UndoOutcome.SKIPPED, error=None) if is_look:
            return "No other step is in the way on the resource"
        case events.UndoReported():
            parts = (_read(data.before, step), f"Undo {data.outcome}{_and(data.error)}", _read(data.after, step))
            return "; ".join(part for part in parts if part)
        case events.Confirmation(obstacle=Obstacle.NO_COPY):
            return "A poller passed the read on to a worker" + (
                "" if data.seen == "unknown" else f". It saw: {_in_words(data.seen)}"
            )
        case events.Confirmation(obstacle=str()) if is_look or data.seen == "unknown":
            return f"Not read{_and(data.detail)}"
        case events.Confirmation(looked=True, after_undo_of=str(older)) if is_look:
            return f"The undo of step {older} may explain the last read"
        case events.Confirmation(looked=True) if is_look:
            return "No other step on the resource explains the last read"
    if order is not None and order.purpose == Purpose.SNAPSHOT:
        return f"Second snapshot after the action. {_read(data, step)}"
    return _read(data, step)


def _of_rollback(data: Payload) -> str | None:
    match data:
        case events.StepAbandoned():
            return "No result came, so the step is in doubt"
        case events.CommandIssued():
            return f"{data.kind.capitalize()} command issued" + (
                "" if data.purpose == "rollback" else f" ({data.purpose})"
            )
        case events.CommandClaimed(witnessed=True):
            return f"Worker {data.worker} has seen the change, and reverses it"
        case events.CommandClaimed():
            return f"Worker {data.worker} holds the command"
        case events.CommandExpired():
            return "The command expired" + (" while no processor was running" if data.excused else "")
        case events.UndoResumed():
            return "The wait is over, so the undo goes on"
        case events.Verdict():
            reason = f" ({data.reason})" if data.reason else ""
            return f"Verdict: {data.status}{reason}".replace("_", " ") + f". {data.detail}"
        case events.ResourceReused():
            return f"Step {data.by} is using the resource, so it is no longer watched"
        case events.CheckRequested():
            return f"{data.by} asked for a check"
    return None


def _of_case(data: Payload) -> str | None:
    match data:
        case events.CaseClaimed():
            return f"{data.by} claimed the case{_and(data.note)}"
        case events.CaseReleased():
            return f"{data.by} released the case{_and(data.note)}"
        case events.CaseCommented():
            return f"{data.by} commented{_and(data.note)}"
        case events.CaseResolved():
            return f"{data.by} closed the case as {data.outcome}{_and(data.note)}"
        case events.CaseRetried():
            return f"{data.by} asked for a retry{_and(data.note)}"
        case events.CaseReopened():
            return f"{data.by} reopened the case{_and(data.note)}"
        case events.CaseOverdue():
            return "The case is overdue"
        case events.HandlerAppeared():
            return "A fitting worker appeared, so the undo is tried again"
        case events.StepUnblocked():
            return "The blocking step was reversed, so the undo goes ahead"
    return None


def _read(reading: events.Reading | None, step: StepState | None) -> str:
    """The author of a probe looks for the word that it returned. A file has no probe."""
    if reading is None:
        return ""
    if step is not None and step.reversibility is Reversibility.FILE_STATE:
        return f"Read: {_in_words(reading.seen)}{_and(reading.detail)}"
    meaning = f" ({PROBE_WORDS[reading.seen]})" if reading.seen in PROBE_WORDS else ""
    return f"Read {reading.seen}{meaning}{_and(reading.detail)}"


def _in_words(seen: str) -> str:
    return PROBE_WORDS.get(seen, "it could not be read")


def _and(detail: str | None) -> str:
    return f": {detail}" if detail else ""
