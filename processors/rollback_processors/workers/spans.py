"""What a job's spans are called, and what they say. A job gives no verdict, so none of them says "reversed"."""

from collections.abc import Awaitable

from rollback_producers import tracing
from rollback_schemas.commands import Command
from rollback_schemas.events import Reading, UndoReported
from rollback_schemas.vocabulary import UNKNOWN, CommandKind, Purpose, Seen, UndoOutcome

_WHAT_A_READ_SHOWED: dict[str, str] = {
    Seen.APPLIED: "change_present",
    Seen.REVERSED: "change_absent",
    Seen.CHANGED: "other_change",
}
_FAILURES = (UndoOutcome.RAISED, UndoOutcome.TIMED_OUT, UndoOutcome.CONFLICT)


def start_for(command: Command) -> tracing.Span:
    """A watch can go on for days, so only the rollback's own work joins the step's trace."""
    if not tracing.is_on():
        return tracing.NO_SPAN
    is_rollback = command.purpose == Purpose.ROLLBACK
    verb = command.purpose if not is_rollback else "confirm" if command.kind == CommandKind.PROBE else command.kind
    name = f"{verb} {command.action}"
    return tracing.start_apart(name, _about(command), command.traceparent, in_its_trace=is_rollback)


def end_with(span: tracing.Span, answer: UndoReported | Reading) -> None:
    if span is tracing.NO_SPAN:
        return
    if isinstance(answer, UndoReported):
        span.note(outcome=answer.outcome)
        span.end(str(answer.outcome) if answer.outcome in _FAILURES else None)
    else:
        span.note(read=_WHAT_A_READ_SHOWED.get(answer.seen, UNKNOWN))
        span.end()


def traced(verb: str, command: Command, read: Awaitable[Reading], of_its_job: tracing.Span) -> Awaitable[Reading]:
    """For a read within an undo."""
    return read if of_its_job is tracing.NO_SPAN else _in_a_span(verb, command, read)


async def _in_a_span(verb: str, command: Command, read: Awaitable[Reading]) -> Reading:
    span = tracing.start(f"{verb} {command.action}", _about(command))
    try:
        with span.as_current():
            reading = await read
    except BaseException as error:
        span.end(error)
        raise
    end_with(span, reading)
    return reading


def _about(command: Command) -> tracing.Attributes:
    return {
        "app": command.app,
        "run_id": command.run_id,
        "step": command.step,
        "action": command.action,
        "class": command.reversibility,
    }
