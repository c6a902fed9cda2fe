"""What a rollback of one run would do, step by step."""

from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import NamedTuple

from rollback_processors.core import RunState, StepState, evolve
from rollback_processors.core.run.family import Child
from rollback_processors.core.run.state import replace
from rollback_processors.families import Tree
from rollback_processors.foresight import Foreseen, Rollback, foresee
from rollback_processors.outlines import children_in
from rollback_processors.storage import Queries
from rollback_processors.storage.conditions import Apps
from rollback_producers.errors import Refusal
from rollback_schemas.envelope import wrap
from rollback_schemas.events import RewindRequested
from rollback_schemas.limits import check_name
from rollback_schemas.listings import Plan, PlannedStep
from rollback_schemas.vocabulary import Reversibility, RunStatus


class InLine(NamedTuple):
    """A step, or a child whose steps cannot be shown."""

    run: RunState
    entry: StepState | Child
    is_shown: bool = True


def preview_of(tree: Tree, queries: Queries, apps: Apps = None) -> list[PlannedStep]:
    """Newest step first. A conflict that only a new read of the real state would show cannot be foreseen."""
    return _planned(tree.run.id, list(line_of(tree, apps)), queries)


def preview_of_rewind(tree: Tree, to: str, queries: Queries, apps: Apps = None) -> list[PlannedStep]:
    """Raises `Refusal` if the run cannot go back to that savepoint."""
    request = RewindRequested(to=check_name(to, "savepoint name"), by="anyone")
    run = evolve(tree.run, wrap(request, id="preview", source="preview", run_id=tree.run.id, time=0), 0)
    if run.refusal is not None:
        raise Refusal(f"Run {run.id!r} cannot be rolled back to {to!r}: {run.refusal}.")
    rewind = run.parts.rewinds[len(run.parts.rewinds)]
    line = _line(tree._replace(run=run), run.steps_after(rewind.since), children_in(run, rewind), apps)
    return _planned(run.id, list(line), queries)


def line_of(tree: Tree, apps: Apps) -> Iterator[InLine]:
    """All that a whole rollback would come to, in its order."""
    run = tree.run
    whole = replace(run, phase=RunStatus.ROLLING_BACK, family=replace(run.family, held_until=None))
    return _line(tree._replace(run=whole), run.steps.values(), run.family.children_after(), apps)


def steps_in(line: Iterable[InLine]) -> Rollback:
    return [(run, entry) for run, entry, _ in line if isinstance(entry, StepState)]


def _line(tree: Tree, steps: Iterable[StepState], children: Iterable[Child], apps: Apps) -> Iterator[InLine]:
    entries = [((step.number, 0), [InLine(tree.run, step)]) for step in steps]
    entries += [((child.mark.after_step, child.place), _of_child(tree, child, apps)) for child in children]
    return (each for _, line in sorted(entries, key=itemgetter(0), reverse=True) for each in line)


def _of_child(tree: Tree, child: Child, apps: Apps) -> list[InLine]:
    its = tree.children.get(child.id)
    if its is not None and its.is_shown_to(apps):
        return list(line_of(its, apps))
    hidden = () if its is None else line_of(its, apps)
    return [InLine(tree.run, child), *(each._replace(is_shown=False) for each in hidden)]


def _planned(run_id: str, line: list[InLine], queries: Queries) -> list[PlannedStep]:
    foreseen = foresee([steps_in(line)], queries)
    return [
        _of_hidden_child(entry)
        if isinstance(entry, Child)
        else _of_step(entry, foreseen[run.id, entry.number], None if run.id == run_id else run.id)
        for run, entry, is_shown in line
        if is_shown
    ]


def _of_step(step: StepState, foreseen: Foreseen, child: str | None) -> PlannedStep:
    plan: Plan = "nothing" if foreseen.fate == "nothing" else "case"
    if foreseen.fate == "undo":
        plan = "undo" if step.reversibility is Reversibility.FILE_STATE else "reverse"
    return PlannedStep(
        number=step.number,
        action=step.intent.action,
        reversibility=step.reversibility,
        plan=plan,
        detail=foreseen.detail,
        child=child,
    )


def _of_hidden_child(child: Child) -> PlannedStep:
    return PlannedStep(
        number=0,
        action=f"(a child run of {child.app})",
        reversibility=Reversibility.STATEFUL_EXTERNAL,
        plan="reverse" if child.stands else "nothing",
        detail="Roll it back. Its steps cannot be shown." if child.stands else f"It is {child.status}.",
        child=child.id,
    )
