"""What shows that a step's change was ever there, which `reversed` claims as much as that it is gone (rule 5)."""

from rollback_processors.core.run import timing
from rollback_processors.core.run.state import NEVER, StepState, replace
from rollback_schemas import events
from rollback_schemas.envelope import Event
from rollback_schemas.snapshots import leaves, without
from rollback_schemas.vocabulary import Doubt, Method, Obstacle, Reversibility, Seen

_NEVER_SEEN = (
    "No read ever showed this change, so the ledger cannot confirm that it is gone. Either the action changed nothing, "
    "someone else has removed the change, or the {reader} looks in the wrong place. The undo was called all the same. "
    "Look at the real system, and if the change is not there, waive the case."
)
_RESULT_LOST = (
    "The action's result was lost, and the {reader} may need it to find the change, so finding nothing proves nothing. "
    "Look at the real system, and if the change is not there, waive the case. {remedy}"
)
_UNFINISHED = (
    "The action's work may still be going on, and could land after any read. {why} "
    "Once it has ended, retry the case or undo it by hand."
)
_READERS = {Method.SNAPSHOT: "snapshot", Method.UNDO: "undo", Method.EXTERNAL: "outside poller"}


def warning_of_unfinished_work(step: StepState) -> str | None:
    """Only a person can say that the work has ended, by asking for a retry."""
    finish = step.finish
    if finish is None or not finish.unfinished or step.was_retried_by_a_person:
        return None
    return _UNFINISHED.format(why=finish.error or "")


def doubt_about_absence(step: StepState, needs_result: bool) -> str | None:
    """Why reads that show no change do not prove this step reversed."""
    reader = _READERS.get(step.method, "probe")
    finish = step.finish
    if warning := warning_of_unfinished_work(step):
        return warning
    if step.needs_witness:
        return _NEVER_SEEN.format(reader=reader)
    omitted = finish is not None and finish.result_omitted
    if step.witnessed or not ((step.in_doubt or omitted) and needs_result):
        return None
    if finish is not None and omitted:
        remedy = finish.error or ""
    elif step.method is Method.EXTERNAL:
        remedy = 'A poller that does not need it can answer with "needs_result": false.'
    else:
        remedy = "A handler can ask `step.in_doubt`, and then look by the arguments or the idempotency key."
    return _RESULT_LOST.format(reader=reader, remedy=remedy)


def needs_result(step: StepState, reading: events.Reading) -> bool:
    """A poller that does not say is taken to need it, unless the state was also read before there was a result."""
    return step.intent.prior is None if reading.needs_result is None else reading.needs_result


def after_result(step: StepState, finish: events.StepFinished, at: float) -> StepState:
    """Take in what the agent read after the action."""
    intent = step.intent
    if finish.changed_nothing and not (step.in_doubt or step.agent_went_silent):
        return replace(step.having_written(None), changed_nothing=True)
    step = step.having_written(None if intent.prior == Seen.APPLIED else at)
    if step.agent_went_silent or step.method is not Method.SNAPSHOT:
        # What a frozen agent found on waking may be anyone's work, and an undo would take that for the action's.
        return step
    seen = finish.seen
    if seen is None and finish.expected:
        seen = Seen.REVERSED if finish.expected == (intent.before,) else Seen.APPLIED
    if seen == Seen.APPLIED:
        step = replace(step, witnessed=True, after=(*intent.expected, *finish.expected))
    if intent.expected or intent.prior not in (None, Seen.REVERSED):
        return step
    if step.reversibility is Reversibility.FILE_STATE or (seen is not None and not step.terms.settle):
        return _found_no_change(step) if seen == Seen.REVERSED else step
    if step.result_came_late or (seen == Seen.APPLIED and not finish.provisional):
        return step  # After a late result, the action's write may be long past, and what stands may be anyone's.
    return replace(step, snapshot_due_at=at + step.terms.settle)


def after_snapshot(
    step: StepState, order: events.CommandIssued, answer: events.Confirmation | None, event: Event, at: float
) -> StepState:
    """Take in the second snapshot, for which the system has had `settle` to show the change."""
    window = timing.snapshot_window(step.terms)
    if answer is not None and answer.obstacle in (Obstacle.COVERED, Obstacle.BUSY):
        return replace(step, snapshot_due_at=None if order.final or step.witnessed else NEVER)
    if answer is None or answer.seen not in tuple(Seen):
        again_at = at + max(timing.poll_interval(step.terms, 0, window), (answer and answer.retry_after) or 0.0, 1.0)
        return replace(step, snapshot_due_at=again_at if again_at < step.finished_at + window else None)
    step = replace(step, snapshot_due_at=None)
    if answer.seen == Seen.REVERSED and not step.witnessed:
        if step.finish is not None and step.finish.result_omitted:
            return step  # The snapshot may have needed it.
        return _found_no_change(step, after_an_undo=answer.after_undo_of is not None)
    if answer.value and event.time.timestamp() - step.finish_time <= window:
        return replace(step, witnessed=True, after=answer.value)
    return step


def _found_no_change(step: StepState, *, after_an_undo: bool = False) -> StepState:
    is_file, doubt = step.reversibility is Reversibility.FILE_STATE, step.intent.prior_doubt
    if (step.in_doubt and not is_file) or (step.finish is not None and step.finish.unfinished):
        return step  # A request that failed can still land, and so can work that was left running.
    if not (step.in_doubt or _shows_a_real_state(step)) or doubt not in (None, Doubt.OWN_RUN):
        return step
    if after_an_undo or doubt or (step.result_came_late and not is_file):
        # It may have changed something after all, so it is undone and confirmed like any other.
        return replace(step, witnessed=True)
    return replace(step, changed_nothing=True, wrote_at=None)


def _shows_a_real_state(step: StepState) -> bool:
    """A snapshot that looks in the wrong place finds nothing, or a default. So equal ones must show more than that."""
    intent = step.intent
    before = without(intent.before, intent.ignore)
    keys = list(leaves([intent.args.get(name) for name in intent.looked_up_by]))
    content = [leaf for leaf in leaves(before) if leaf and leaf not in keys]
    if step.reversibility is Reversibility.FILE_STATE or (isinstance(before, dict | list) and not keys):
        return bool(content)
    return any(asked_for in content for asked_for in leaves(intent.args))
