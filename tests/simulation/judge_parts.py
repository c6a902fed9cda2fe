"""The judge's checks of partial rollbacks. What lies in a part goes by what its agent did, not by the ledger's marks.

Things that happen at once can reach the log in either order. So some surely lie in a part, and some only may.
"""

from math import inf

from tests.simulation import excuses
from tests.simulation.facts import GONE
from tests.simulation.history import ACTION, NO_OPEN_CASE, NOT_UNDONE, RECALLED, REFUSED, REWOUND, UNDO, UNDONE


def surely_has(part, place):
    if not _is_in_scope(part, place):
        return False
    return part.savepoint is None or (part.savepoint.latest <= place.earliest and place.latest <= part.asked_at)


def may_have(part, place):
    if not _is_in_scope(part, place) or part.told == REFUSED:
        return False
    return part.savepoint is None or (part.savepoint.earliest <= place.latest and place.earliest <= part.told_at)


def _is_in_scope(part, place):
    return place.run == part.run and place.attempts[: len(part.attempts)] == part.attempts


def share_an_order(facts, step, other):
    """Whether another step of its run, or a child, was part of the same rollback when the step's undoing began."""
    began, marks = facts.undoing_began(step.id), facts.notes[step.id, REWOUND]
    # A run that its parent has stopped goes on with its rewinds, while the rest of it waits.
    if not marks or (facts.failed_at(step.run) < began and not facts.notes[step.run, RECALLED]):
        return True
    latest = next((mark for mark in reversed(marks) if mark.time < began), marks[0])
    return latest.position in facts.rewinds_of(other)


def false_assurances(case):
    """Whoever is told that a part is undone builds on it."""
    for part in [*case.truth.parts, *case.truth.reports]:
        if part.told != UNDONE:
            continue
        steps = _steps_in(case, part)
        for step in steps:
            if complaint := _not_gone(case, part, step, [each.id for each in steps]):
                yield f"a part of {part.run} was called undone at {part.told_at:.3f}, but {step.id} {complaint}"


def _steps_in(facts, part, leaving_out=()):
    truth = facts.truth
    steps = [step for step in facts.steps_of[part.run] if surely_has(part, truth.places[step.id])]
    children = [child for child in facts.children_of[part.run] if _has_child(truth, part, child)]
    return steps + [step for child in children if child not in leaving_out for step in facts.steps_in_family(child)]


def _has_child(truth, part, child):
    """One whose handle was taken in the part is undone with it, or comes too late and is turned away."""
    place = truth.children[child]
    if child in truth.with_early_handles:
        return place.latest <= part.asked_at and surely_has(part, place)
    return surely_has(part, place._replace(latest=place.earliest))


def _not_gone(case, part, step, fellows):
    """An answer takes time to reach the agent, so it is held to the last moment at which it can have been given."""
    changes = [said.time - 1e-6 for said in case.statuses[step.id] if part.asked_at < said.time <= part.told_at]
    moment = max((time for time in [*changes, part.told_at] if case.status(step.id, time) in GONE), default=None)
    if moment is None:
        return f"was {case.status(step.id, part.told_at)}"
    effect = case.effect(step, moment, fellows)
    if effect is None:
        return None
    if case.status(step.id, moment) == "unchanged":
        limit = excuses.for_unchanged(case, step, effect)
    else:
        limit = excuses.for_a_standing_effect(case, step, effect, moment)
    return None if case.excuse(step.id, limit) else f"had its write of {effect.time:.3f} standing"


def cases_missing_from_reports(case):
    for report in (report for report in case.truth.reports if report.told == NO_OPEN_CASE):
        for step in case.steps_in_family(report.run):
            words = {case.status(step.id, report.asked_at)} | case.words(step.id, report.told_at, report.asked_at)
            if words == {"needs_human"}:
                yield f"the report of {report.run} at {report.told_at:.3f} hid the open case {step.id}"


def overreach(case):
    """A rewind takes in nothing but its part, and one that is refused takes in nothing."""
    for name, place in [*case.truth.places.items(), *case.truth.children.items()]:
        time = case.rewound_at(name)
        if time < inf and not any(part.asked_at <= time and may_have(part, place) for part in case.truth.parts):
            yield f"{name} was rewound at {time:.3f}, and lies in no part that anyone had asked to undo"


def leftovers(case):
    """Even an agent that stopped waiting can count on its part being undone, or handed to a person."""
    for part in (part for part in case.truth.parts if part.told in (UNDONE, NOT_UNDONE)):
        for step in _steps_in(case, part, leaving_out=case.truth.with_early_handles):
            if case.doomed_at(step.id) == inf and case.status(step.id) not in GONE:
                yield f"{step.id} lies in the part that was asked for at {part.asked_at:.3f}, and was left standing"


def damage(case):
    """A part's undo puts back what an older step outside the part had written, whatever its own verdict then is."""
    for undo in (write for write in case.truth.writes if write.by == UNDO and case.changed(write)):
        step = case.truth.steps.get(undo.step)
        write = step and case.write_of(step)
        if not write or write.time > undo.time or case.failed_at(step.run) <= undo.time:
            continue
        value, origins = case.holders(step.resource, write)
        standing = [each for each in origins if each.by == ACTION and case.stands_in_its_own_right(each, undo)]
        if standing and undo.value != value:
            limit = excuses.stray(case, undo) or excuses.for_a_wrong_prior(case, write)
            if not case.excuse(step.id, limit):
                yield f"the undo of {step.id} at {undo.time:.3f} lost the write of {standing[-1].step}"


def held_back_calls(case):
    """Those in an undone part never happen. The others do, if their run completes."""
    truth = case.truth
    for resource, place in truth.held_back.items():
        calls = [case.acted_at(step.id) for step in case.steps_on[resource]]
        dropped_by = [part for part in truth.parts if part.told in (UNDONE, NOT_UNDONE) and surely_has(part, place)]
        if calls and any(part.told_at < calls[0] for part in dropped_by):
            yield f"the held-back call to {resource} was made at {calls[0]:.3f}, though its part had been rewound"
        is_due = place.latest < truth.told_completed.get(place.run, -inf)
        if is_due and not calls and not any(may_have(part, place) for part in truth.parts):
            yield f"the held-back call to {resource} was never made, though {place.run} completed"


CHECKS = {
    "told undone": false_assurances,
    "told of no case": cases_missing_from_reports,
    "rewound outside its part": overreach,
    "left out of its part": leftovers,
    "damaged by a rewind": damage,
    "held-back call": held_back_calls,
}
