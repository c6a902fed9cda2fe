"""Reported beside observed: whether the latest read of the real state bears out what was said of a step.

Only a read that can speak of the present status may contradict it. Within a run that goes by the log's order.
Between runs Kafka has no order, so there it goes by the times of the processor's decisions.
"""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from pydantic import Field

from rollback_processors.changes import Change
from rollback_processors.core import StepState
from rollback_processors.differences import was_never_seen
from rollback_processors.mismatches import latest_reading
from rollback_processors.views import evidence_of, last_read
from rollback_schemas import events
from rollback_schemas.base import Model
from rollback_schemas.reports import Evidence
from rollback_schemas.vocabulary import CaseReason, Method, Purpose, Seen, StepStatus, UndoOutcome


class Agreement(StrEnum):
    MATCH = "match"
    MISMATCH = "mismatch"
    INCONCLUSIVE = "inconclusive"
    NOT_READ = "not_read"
    NO_PROBE = "no_probe"


class Comparison(Model):
    step: int
    action: str
    resource: str | None = Field(description="The name under which `/resource` has the history of what it touches.")
    reported: StepStatus
    observed: Evidence | None = Field(description="The latest read of the real state.")
    agreement: Agreement
    explanation: str
    checking: bool = Field(description="Someone has asked for a read, and it has not come yet.")
    unanswered: bool = Field(description="A command has expired since the latest read, and nobody had answered it.")


class Order(NamedTuple):
    """When things happened to a step, as positions in the log."""

    status: int = 0
    command: int = 0
    read: int = 0
    """Of the command that the latest read answered, since the read may be as old as that."""
    status_time: float = 0.0
    command_time: float = 0.0
    read_time: float = 0.0


def note_order(orders: dict[int, Order], change: Change) -> None:
    data = change.event.data
    has_read = isinstance(data, events.Confirmation) or (
        isinstance(data, events.UndoReported) and (data.before or data.after) is not None
    )
    for before, step in change.steps():
        order = orders.get(step.number, Order())
        if has_read and step.trail[-1] is change.event:  # An answer that met an obstacle is not evidence.
            order = order._replace(read=order.command, read_time=order.command_time)
        if isinstance(data, events.CommandIssued):
            order = order._replace(command=change.position, command_time=change.event.time.timestamp())
        if before is None or before.status is not step.status:
            order = order._replace(status=change.position, status_time=change.event.time.timestamp())
        orders[step.number] = order


def compare(step: StepState, order: Order, *, superseded: bool, last_undo_time: Callable[[], float]) -> Comparison:
    """`superseded` says that a later step, of any run, has acted on the same resource and has not been undone.

    `last_undo_time` tells when such a step was last reversed. It may have to fold that step's run.
    """
    read = last_read(step)
    agreement, explanation = _judge(step, read, order, superseded)
    is_conclusive = agreement in (Agreement.MATCH, Agreement.MISMATCH)
    if is_conclusive and (doubt := _doubt_from_other_steps(step, order, last_undo_time)):
        agreement, explanation = Agreement.INCONCLUSIVE, doubt
    checking = step.check_wanted or (step.command is not None and step.command.order.purpose == Purpose.CHECK)
    unanswered = step.can_probe and _has_expired_since_the_read(step)
    if (checking or unanswered) and step.status is not StepStatus.REVERSING:
        silence = _silence(step, checking)
        if agreement is Agreement.MATCH:  # A mismatch stays: asking again must not hide one.
            agreement, explanation = Agreement.INCONCLUSIVE, f"{silence} The read shown here is an older one."
        else:
            explanation = f"{explanation} {silence}"
    return Comparison(
        step=step.number,
        action=step.intent.action,
        resource=step.intent.resource,
        reported=step.status,
        observed=read,
        agreement=agreement,
        explanation=explanation,
        checking=checking,
        unanswered=unanswered,
    )


def _has_expired_since_the_read(step: StepState) -> bool:
    for event in reversed(step.trail):
        if isinstance(event.data, events.CommandExpired | events.Confirmation | events.UndoReported):
            return isinstance(event.data, events.CommandExpired)
    return False


def _silence(step: StepState, checking: bool) -> str:
    if not checking:
        return "Nobody answered the latest command. Is a worker or poller running?"
    awaited = "processor" if step.command is None else "worker or poller"
    return f"Nobody has answered the check yet. Is a {awaited} running?"


def _doubt_from_other_steps(step: StepState, order: Order, last_undo_time: Callable[[], float]) -> str | None:
    """Why the read may have shown another step's work, though no such step stands now."""
    if step.status is StepStatus.REVERSED:
        return None  # The core has weighed that, and the verdict is its answer.
    if last_undo_time() > order.read_time:
        return "A later step on the resource has been undone since this read, so check again."
    reading = latest_reading(step)
    if not isinstance(reading, events.Confirmation):
        return None
    if reading.obstacle is not None:
        return "Another step was using the resource at the time of this read, so check again."
    if reading.after_undo_of is not None and reading.seen == Seen.APPLIED and step.status in _CLAIMED_AS_GONE:
        return "The undo of an older step on the resource may have left what looks like this change."
    return None


_Judgement = tuple[Agreement, str]
_NEVER_SEEN = "No read has ever shown the change, so this one proves nothing."
_CLAIMED_AS_GONE = (StepStatus.COMPENSATED, StepStatus.NOT_APPLIED)


def _judge(step: StepState, read: Evidence | None, order: Order, superseded: bool) -> _Judgement:
    if step.method is Method.UNDO:
        return Agreement.NO_PROBE, "Nothing reads its real state, so its undo is taken on trust."
    if not step.can_probe:
        return Agreement.NO_PROBE, "Nothing can read its real state."
    if read is None:
        return Agreement.NOT_READ, "Its real state has not been read since the action."
    if read.outcome not in tuple(Seen):
        return Agreement.INCONCLUSIVE, "The latest read gave no answer: the real state could not be read."
    if step.status is StepStatus.NEEDS_HUMAN:
        return _judge_open_case(step, read, superseded)

    fresh = order.read > order.status
    if step.status is StepStatus.REVERSED:
        if not fresh and read.outcome == Seen.REVERSED:
            since = " A later step has used the resource since." if superseded else ""
            return Agreement.MATCH, f"This read earned the verdict.{since}"
        superseded = _is_put_down_to_another_step(step)
    if step.status is StepStatus.REVERSING:
        return Agreement.INCONCLUSIVE, "The rollback is still under way."
    if not fresh:
        return Agreement.INCONCLUSIVE, "This read is older than the step's status, so it says nothing about that."
    if superseded:
        return Agreement.INCONCLUSIVE, "A later step has used the resource, so reads no longer speak of this one."
    if read.outcome == Seen.CHANGED:
        return Agreement.INCONCLUSIVE, "Someone else has changed it since."
    return _judge_fresh_read(step, read.outcome == Seen.APPLIED, read.time.timestamp() - order.status_time)


def _is_put_down_to_another_step(step: StepState) -> bool:
    """The core's own answer, by which it withdraws a verdict or lets it stand."""
    answer = latest_reading(step)
    if not isinstance(answer, events.Confirmation) or answer.seen != Seen.APPLIED:
        return step.watch_was_ended_by_notice
    return step.drift is None


def _judge_open_case(step: StepState, read: Evidence, superseded: bool) -> _Judgement:
    """The ledger claims no success here, but the reverse call or a withdrawn verdict may have."""
    if read.outcome == Seen.CHANGED:
        return Agreement.INCONCLUSIVE, "Someone else has changed it since."
    if was_never_seen(step):
        return Agreement.INCONCLUSIVE, _NEVER_SEEN
    if read.outcome == Seen.REVERSED:
        return Agreement.INCONCLUSIVE, "It reads as gone, but that is not confirmed. A retry can confirm it."
    reason = step.case.reason if step.case else None
    if reason is CaseReason.DRIFTED and not superseded:
        return Agreement.MISMATCH, "It was confirmed as gone, and is back. The verdict was withdrawn."
    if reason is CaseReason.UNCONFIRMED and not superseded and _read_follows_an_accepted_call(step):
        return Agreement.MISMATCH, "The reverse call reported success, but the change is still there."
    return Agreement.INCONCLUSIVE, "The change is there, and nothing has reported it as undone."


def _read_follows_an_accepted_call(step: StepState) -> bool:
    facts = evidence_of(step)
    last = max(index for index, fact in enumerate(facts) if fact.kind == "read")
    return any(fact.kind == "undo" and fact.outcome == UndoOutcome.RETURNED for fact in facts[:last])


def _judge_fresh_read(step: StepState, present: bool, seconds_later: float) -> _Judgement:
    settle = step.terms.settle if seconds_later < step.terms.settle else None
    match step.status, present:
        case StepStatus.REVERSED, False:
            return Agreement.MATCH, "It is still gone."
        case StepStatus.REVERSED, True:
            return Agreement.MISMATCH, "It was confirmed as gone, and is back."
        case StepStatus.COMPENSATED | StepStatus.WAIVED, False if was_never_seen(step):
            return Agreement.INCONCLUSIVE, _NEVER_SEEN
        case StepStatus.COMPENSATED, False:
            return Agreement.MATCH, "The change is gone."
        case StepStatus.COMPENSATED, True:
            lag = f" The system may take {settle:g} s to show a fix, so check again." if settle else ""
            return Agreement.MISMATCH, f"It was closed as compensated, but the change is still there.{lag}"
        case StepStatus.APPLIED, True:
            return Agreement.MATCH, "The change is there."
        case StepStatus.APPLIED, False if settle:
            return Agreement.INCONCLUSIVE, f"The system may take {settle:g} s to show the change, so check again."
        case StepStatus.APPLIED, False:
            return Agreement.MISMATCH, "The action reported success, but its change is not there."
        case StepStatus.NOT_APPLIED, False:
            return Agreement.MATCH, "The change is not there."
        case StepStatus.NOT_APPLIED, True if step.intent.prior == Seen.REVERSED:
            return Agreement.MISMATCH, "The action reported that it changed nothing, but its change is there."
    return Agreement.INCONCLUSIVE, f"The change is {'there' if present else 'gone'}. The status claims neither."
