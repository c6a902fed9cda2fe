"""What a read after the verdict means for it (rule 9)."""

from rollback_processors.core.run.phases import Watch
from rollback_processors.core.run.state import OpenCommand, StepState, replace
from rollback_schemas.events import Confirmation
from rollback_schemas.vocabulary import UNKNOWN, CommandKind, Method, Obstacle, Reversibility, Seen, StepStatus

_IS_BACK = "It was confirmed as gone, but a later read shows it is back."
_MAY_BE_BACK = "It was confirmed as gone, but the state has changed since, and its call may have landed late."


def after_read(step: StepState, command: OpenCommand, answer: Confirmation | None, at: float) -> StepState:
    """With no answer, nobody took the command."""
    is_look = command.order.kind == CommandKind.LOOK
    if step.watch is not None and (not is_look or (answer is not None and answer.obstacle == Obstacle.COVERED)):
        step = replace(step, watch=_watch_after(step, step.watch, command, answer, at))
    if step.status is not StepStatus.REVERSED or step.watch_was_ended_by_notice:
        return step
    if answer is None or (answer.seen == UNKNOWN and answer.obstacle is None):
        step = _going_by_the_poller(step, command)
    if is_look and (answer is None or not (answer.looked or answer.obstacle)):
        return replace(step, drift=_IS_BACK)  # Nobody could say that it is another step's doing.
    if is_look and answer is not None and answer.obstacle == Obstacle.BUSY and step.watch is None:
        return replace(step, watch=Watch(at, at))  # What the poller saw is read again once the resource is quiet.
    if answer is None or answer.obstacle is not None:
        return step
    match answer.seen:
        case Seen.REVERSED:
            return replace(step, gone_after_undo_of=answer.after_undo_of)
        case Seen.APPLIED if not answer.looked and step.intent.resource is not None and command.format > 1:
            return replace(step, look_wanted=True)
        case Seen.APPLIED if answer.after_undo_of in (None, step.gone_after_undo_of):
            return replace(step, drift=_IS_BACK)
        case Seen.CHANGED if _effect_is_unknown(step) and answer.looked and answer.after_undo_of is None:
            return replace(step, drift=_MAY_BE_BACK)
        case Seen.CHANGED if answer.after_undo_of is not None:
            return replace(step, gone_after_undo_of=answer.after_undo_of)
    return step


def _going_by_the_poller(step: StepState, command: OpenCommand) -> StepState:
    """No worker could say that what a poller saw, before it passed the command on, is another step's doing."""
    event = command.passed_on_by
    if event is None or not isinstance(event.data, Confirmation) or event.data.seen == UNKNOWN:
        return step
    step = replace(step, trail=(*step.trail, event))
    if event.data.seen == Seen.CHANGED and _effect_is_unknown(step):
        return replace(step, drift=_MAY_BE_BACK)
    return replace(step, drift=_IS_BACK) if event.data.seen == Seen.APPLIED else step


def _watch_after(
    step: StepState, watch: Watch, command: OpenCommand, answer: Confirmation | None, at: float
) -> Watch | None:
    obstacle = None if answer is None else answer.obstacle
    # What another has changed may be changed back, and a call that is still under way can land at any time.
    can_still_land = (step.in_doubt or step.undo_may_be_running) and command.format > 1
    changed_by_another = answer is not None and (
        obstacle == Obstacle.COVERED or (answer.seen == Seen.CHANGED and not answer.after_undo_of)
    )
    if (command.order.final and obstacle != Obstacle.BUSY) or (changed_by_another and not can_still_land):
        return None
    pause = 0.0 if answer is None else answer.retry_after or 0.0
    return Watch(watch.until, at, watch.reads + 1, max(watch.not_before, at + pause))


def _effect_is_unknown(step: StepState) -> bool:
    """What a snapshot found after a failed request may be someone else's write, or only the first part of its own."""
    known = step.intent.expected if step.reversibility is Reversibility.STATEFUL_EXTERNAL else step.after
    return step.method is Method.SNAPSHOT and step.in_doubt and not known
