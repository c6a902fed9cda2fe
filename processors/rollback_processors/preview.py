"""What a rollback would do, going by the record alone."""

from collections.abc import Iterable
from operator import itemgetter

from rollback_processors.core import RunState, StepState, evolve
from rollback_processors.core.run.decide import is_held_by_a_hole
from rollback_processors.core.run.family import Child
from rollback_processors.core.run.state import AWAITING_VERDICT, replace
from rollback_processors.core.run.undoing import verdict_from_part, verdict_from_record
from rollback_processors.families import Tree
from rollback_processors.outlines import children_in
from rollback_processors.storage import Queries
from rollback_processors.storage.conditions import Apps
from rollback_producers.errors import Refusal
from rollback_schemas.envelope import wrap
from rollback_schemas.events import RewindRequested
from rollback_schemas.limits import check_name
from rollback_schemas.listings import Plan, PlannedStep
from rollback_schemas.vocabulary import Method, Reversibility, RunStatus, Seen, StepStatus


def preview_of(tree: Tree, queries: Queries, apps: Apps = None) -> list[PlannedStep]:
    """Newest step first. What a read of the real state will show, such as a conflict, cannot be foreseen."""
    run = tree.run
    whole = replace(run, phase=RunStatus.ROLLING_BACK, family=replace(run.family, held_until=None))
    return _planned(tree._replace(run=whole), run.steps.values(), run.family.children_after(), queries, apps)


def preview_of_rewind(tree: Tree, to: str, queries: Queries, apps: Apps = None) -> list[PlannedStep]:
    """Raises `Refusal` if the run cannot go back to that savepoint."""
    request = RewindRequested(to=check_name(to, "savepoint name"), by="anyone")
    run = evolve(tree.run, wrap(request, id="preview", source="preview", run_id=tree.run.id, time=0), 0)
    if run.refusal is not None:
        raise Refusal(f"Run {run.id!r} cannot be rolled back to {to!r}: {run.refusal}.")
    rewind = run.parts.rewinds[len(run.parts.rewinds)]
    return _planned(tree._replace(run=run), run.steps_after(rewind.since), children_in(run, rewind), queries, apps)


def _planned(
    tree: Tree, steps: Iterable[StepState], children: Iterable[Child], queries: Queries, apps: Apps
) -> list[PlannedStep]:
    entries = [((step.number, 0), [_of_step(tree.run, step)]) for step in steps]
    entries += [((child.mark.after_step, child.place), _of_child(tree, child, queries, apps)) for child in children]
    return [step for _, planned in sorted(entries, key=itemgetter(0), reverse=True) for step in planned]


def _of_step(run: RunState, step: StepState) -> PlannedStep:
    plan, detail = _plan(run, step)
    action, reversibility = step.intent.action, step.reversibility
    return PlannedStep(number=step.number, action=action, reversibility=reversibility, plan=plan, detail=detail)


def _of_child(tree: Tree, child: Child, queries: Queries, apps: Apps) -> list[PlannedStep]:
    its = tree.children.get(child.id)
    if its is not None and its.is_shown_to(apps):
        return [step.model_copy(update={"child": step.child or child.id}) for step in preview_of(its, queries, apps)]
    return [
        PlannedStep(
            number=0,
            action=f"(a child run of {child.app})",
            reversibility=Reversibility.STATEFUL_EXTERNAL,
            plan="reverse" if child.stands else "nothing",
            detail="Roll it back. Its steps cannot be shown." if child.stands else f"It is {child.status}.",
            child=child.id,
        )
    ]


def _plan(run: RunState, step: StepState) -> tuple[Plan, str]:
    if step.status not in AWAITING_VERDICT:
        return "nothing", f"It is {step.status}."
    if step.intent_is_lost or is_held_by_a_hole(run, step):
        return "case", "Part of the run's record cannot be read, so a person decides."
    if step.method is Method.NONE:
        return "case", "No call can undo it, so a person gets its next steps."
    verdict = verdict_from_record(step) or verdict_from_part(run, step)
    if verdict is not None:
        return "nothing" if verdict.status == StepStatus.UNCHANGED else "case", verdict.detail
    if step.can_probe and step.intent.prior == Seen.APPLIED:
        return "nothing", "It was already so before the action, unless that read missed an earlier step's write."
    if step.reversibility is Reversibility.FILE_STATE:
        return "undo", "Undo it at its own site."
    return "reverse", f"Reverse it, then probe until it has read as gone for {step.terms.settle:g} s."
