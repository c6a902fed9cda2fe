"""The judge's checks of child runs. Who is whose child goes by what the agents did."""

from math import inf

from tests.simulation.facts import GONE
from tests.simulation.history import GAVE_UP_ON_CHILD, LET_GO, RECALLED, UNDO
from tests.simulation.judge_parts import share_an_order


def parents_ahead_of_children(case):
    """Word of a case that opens later takes time to reach the parent. The last statuses are checked as loose ends."""
    for run, statuses in list(case.statuses_of_run.items()):
        time = next((said.time for said in statuses if said.word == "rolled_back"), inf)
        for step in case.steps_in_family(run) if time < inf else ():
            if step.run != run and not case.words(step.id, time, case.last(step.id, "started")) & GONE:
                yield f"{run} was rolled_back at {time:.3f}, while {step.id} was {case.status(step.id, time)}"


def missed_or_wrongly_recalled(case):
    for child, place in case.truth.children.items():
        doomed_at = min(case.failed_at(place.run), case.rewound_at(child))
        if doomed_at < inf and child in case.children_of[place.run] and case.failed_at(child) == inf:
            yield f"{child} stands, though its place in {place.run} was rolled back"
        if case.notes[child, RECALLED] and case.failed_at(child) < doomed_at:
            yield f"{child} was recalled at {case.failed_at(child):.3f}, though its place in {place.run} stood"


def late_children(case):
    for child, place in case.truth.children.items():
        if case.failed_at(place.run) < case.truth.begun_at.get(child, -inf) and place.latest < inf:
            yield f"{child} was let in at {place.latest:.3f}, after {place.run} had failed"


def disorder(case):
    """A child is one step: undone after all that is newer in its parent, and before all that is older."""
    for step in (step for step in case.truth.steps.values() if case.calls[step.id, UNDO]):
        called_at = case.calls[step.id, UNDO][0].time
        for newer in _steps_that_go_first(case, step, called_at):
            if not case.had_verdict(newer, case.last(newer.id, "started"), called_at):
                yield f"{step.id} was undone at {called_at:.3f}, before {newer.id} had a verdict"


def _steps_that_go_first(facts, step, time):
    for child in _children_after(facts, step.run, facts.place.get(step.id, inf)):
        if share_an_order(facts, step, child):
            yield from _steps_waited_for(facts, child, time)
    run, rewinds = step.run, facts.rewinds_of(step.id)
    # A child that fails by itself, or rewinds a part of its own, does not wait for its parent.
    while not rewinds and facts.notes[run, RECALLED] and not facts.notes[run, LET_GO]:
        parent, place, rewinds = facts.truth.children[run].run, facts.joined[run], facts.rewinds_of(run)
        for newer in facts.steps_of[parent]:
            if facts.place.get(newer.id, -1) > place and _is_in_the_first(facts, newer.id, rewinds):
                yield newer
        for child in _children_after(facts, parent, place):
            if _is_in_the_first(facts, child, rewinds):
                yield from _steps_waited_for(facts, child, time)
        run = parent


def _is_in_the_first(facts, step_or_child, rewinds):
    """With no rewind, the whole run is undone."""
    return not rewinds or rewinds[0] in facts.rewinds_of(step_or_child)


def _children_after(facts, run, place):
    return [child for child in facts.children_of[run] if facts.joined.get(child, inf) > place]


def _steps_waited_for(facts, child, time):
    if not facts.noted(child, GAVE_UP_ON_CHILD, -inf, time):
        yield from facts.steps_of[child]
        for grandchild in facts.children_of[child]:
            yield from _steps_waited_for(facts, grandchild, time)


CHECKS = {
    "parent rolled back first": parents_ahead_of_children,
    "wrong recall": missed_or_wrongly_recalled,
    "late child": late_children,
    "child out of order": disorder,
}
