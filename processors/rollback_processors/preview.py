"""What a rollback would do, going by the record alone."""

from rollback_processors.core import RunState, StepState
from rollback_processors.core.run.decide import is_held_by_a_hole
from rollback_processors.core.run.state import AWAITING_VERDICT
from rollback_processors.core.run.undoing import verdict_from_record
from rollback_schemas.listings import Plan, PlannedStep
from rollback_schemas.vocabulary import Method, Reversibility, Seen, StepStatus


def preview_of(run: RunState) -> list[PlannedStep]:
    """Newest step first. What a read of the real state will show, such as a conflict, cannot be foreseen."""
    planned = []
    for number in sorted(run.steps, reverse=True):
        step = run.steps[number]
        plan, detail = _plan(run, step)
        planned.append(
            PlannedStep(
                number=number, action=step.intent.action, reversibility=step.reversibility, plan=plan, detail=detail
            )
        )
    return planned


def _plan(run: RunState, step: StepState) -> tuple[Plan, str]:
    if step.status not in AWAITING_VERDICT:
        return "nothing", f"It is {step.status}."
    if step.intent_is_lost or is_held_by_a_hole(run, step):
        return "case", "Part of the run's record cannot be read, so a person decides."
    if step.method is Method.NONE:
        return "case", "No call can undo it, so a person gets its next steps."
    verdict = verdict_from_record(step)
    if verdict is not None:
        return "nothing" if verdict.status == StepStatus.UNCHANGED else "case", verdict.detail
    if step.can_probe and step.intent.prior == Seen.APPLIED:
        return "nothing", "It was already so before the action, unless that read missed an earlier step's write."
    if step.reversibility is Reversibility.FILE_STATE:
        return "undo", "Undo it at its own site."
    return "reverse", f"Reverse it, then probe until it has read as gone for {step.terms.settle:g} s."
