"""Holds what a ledger said against what truly happened. It shares no code with the product or the simulator.

Whatever goes wrong is a `Violation`, unless it falls under one of the promise's stated limits, and those are counted.
"""

from collections import Counter, defaultdict
from functools import partial
from itertools import pairwise, product
from math import inf
from typing import NamedTuple

from tests.simulation import excuses, judge_children, judge_parts
from tests.simulation.facts import GONE, WITH_PERSON, Facts, run_of
from tests.simulation.history import ACTION, GAVE_UP_ON_UNDO, OUTSIDER, RESULT, UNDO


class Violation(NamedTuple):
    check: str
    detail: str


class Judgement(NamedTuple):
    violations: list[Violation]
    limits: Counter


def judge(truth, account):
    case = _Case(truth, account)
    checks = {
        "false reversed": case.false_reversals,
        "no witness": case.unwitnessed_reversals,
        "hasty verdict": case.hasty_verdicts,
        "not retracted": case.missed_retractions,
        "wrong state restored": case.wrong_restores,
        "false nothing-to-undo": case.false_acquittals,
        "someone else's change undone": case.trespasses,
        "loose end": case.loose_ends,
        "true side effect reversed": case.reversed_side_effects,
        "out of order": case.disorder,
        "out of turn": case.disorder_on_resources,
        "undone again": case.repeated_undos,
        "hidden case": case.hidden_cases,
        "unrecorded": case.unrecorded,
        "copies differ": case.differing_copies,
        **{name: partial(check, case) for name, check in (judge_parts.CHECKS | judge_children.CHECKS).items()},
    }
    violations = [Violation(name, detail) for name, check in checks.items() for detail in check()]
    return Judgement(violations, Counter(limit for limit, _ in sorted(case.excused)))


class _Case(Facts):
    def __init__(self, truth, account):
        super().__init__(truth, account)
        self.excused = set()

    def excuse(self, step_id, limit):
        """Each limit counts once for a step."""
        if limit is not None:
            self.excused.add((limit, step_id))
        return limit is not None

    def false_reversals(self):
        """Each `reversed` must be true when it is said, and the last must stay true."""
        for step in self.truth.steps.values():
            moments = [said.time for said in self.statuses[step.id] if said.word == "reversed"]
            for time in [*moments, inf] if self.status(step.id) == "reversed" else moments:
                effect = self.effect(step, time)
                if effect and not self.excuse(step.id, excuses.for_a_standing_effect(self, step, effect, time)):
                    when = "in the end" if time == inf else f"at {time:.3f}"
                    yield f"{step.id} was reversed {when}, while its write of {effect.time:.3f} stood"
                    break

    def unwitnessed_reversals(self):
        for step in self.truth.steps.values():
            if step.blind and "applied" in self.words(step.id) and self.status(step.id) == "reversed":
                yield f"{step.id} returned and is reversed, though no read can have shown its change"

    def hasty_verdicts(self):
        """`settle` must truly pass between a reverse call and `reversed`, whatever the clocks showed."""
        for step in self.truth.steps.values():
            for said in (said for said in self.statuses[step.id] if said.word == "reversed"):
                calls = [call for call in self.calls[step.id, UNDO] if call.time <= said.time]
                disowned = self.noted(step.id, GAVE_UP_ON_UNDO, -inf, said.time)
                if calls and not disowned and said.time < calls[-1].time + step.settle:
                    yield f"{step.id} was reversed at {said.time:.3f}, too soon after its undo of {calls[-1].time:.3f}"

    def missed_retractions(self):
        for step in (step for step in self.truth.steps.values() if self.status(step.id) == "reversed"):
            effect = self.effect(step)
            write = effect and excuses.stray_behind(self, step, effect, inf)
            if write and excuses.escaped_a_watch(self, step, write):
                yield f"{step.id} is still reversed, after a late {write.by} of {write.step} at {write.time:.3f}"

    def wrong_restores(self):
        """A step is `reversed` by putting back what its write had replaced, or what its run as a whole must."""
        for step in self.truth.steps.values():
            write, reversed_at = self.write_of(step), self.last(step.id, "reversed")
            undos = [w for w in self.writes[step.resource] if w.by == UNDO and w.step == step.id]
            undos = [undo for undo in undos if write and write.time < undo.time <= reversed_at]
            if not undos or undos[-1].value in [self.replaced[write], *self.found_by_its_run(step, write, reversed_at)]:
                continue
            if not self.excuse(step.id, excuses.for_a_wrong_prior(self, write)):
                yield f"{step.id} replaced {self.replaced[write]} at {write.time:.3f}, and put back {undos[-1].value}"

    def false_acquittals(self):
        for step in self.truth.steps.values():
            status, write = self.status(step.id), self.write_of(step)
            if write and status == "not_applied":
                yield f"{step.id} is not_applied, but it wrote at {write.time:.3f}"
            untrue = write and status == "unchanged" and self.changed(write)
            if untrue and not self.excuse(step.id, excuses.for_unchanged(self, step, write)):
                yield f"{step.id} is unchanged, but it changed {step.resource} at {write.time:.3f}"

    def trespasses(self):
        """An undo may take away neither an outsider's edit nor the change of a step that is to stand."""
        for undo in (write for write in self.truth.writes if write.by == UNDO and self.changed(write)):
            for victim in self.holders(undo.resource, undo)[1]:
                stands = self.stands_in_its_own_right(victim, undo)
                if stands and not self.excuse(undo.step, excuses.for_a_trespass(self, undo, victim)):
                    whose = victim.step or "an outsider"
                    yield f"the undo of {undo.step} at {undo.time:.3f} took away {whose}'s write of {victim.time:.3f}"

    def stands_in_its_own_right(self, write, undo):
        return write.by == OUTSIDER or (write.step != undo.step and self.doomed_at(write.step) > undo.time)

    def loose_ends(self):
        cases = Counter(self.account.open_cases)
        words = defaultdict(set)
        for step_id in [step_id for step_id, statuses in self.statuses.items() if statuses]:
            run, status = run_of(step_id), self.status(step_id)
            words[run].add(status)
            if self.doomed_at(step_id) < inf and status not in GONE | WITH_PERSON:
                yield f"{step_id} is left {status}"
            if cases.pop(step_id, 0) != (status == "needs_human"):
                yield f"{step_id} is {status}, with {self.account.open_cases.count(step_id)} open cases"
        yield from (f"the case {step_id} has no step" for step_id in cases)
        for run, status in self.account.runs.items():
            in_family = set().union(*(words[each] for each in self.family(run)))
            due = (
                "completed" if run not in self.account.failed_at else "resolved" if in_family - GONE else "rolled_back"
            )
            if status != ("needs_human" if "needs_human" in in_family else due):
                yield f"{run} is left {status}, with steps that are {sorted(in_family)}"

    def hidden_cases(self):
        """At no time does a run's status read as an end while a case of its own is open."""
        for step_id, statuses in list(self.statuses.items()):
            of_run = self.statuses_of_run[run_of(step_id)]
            for time in sorted({said.time for said in statuses + of_run}):
                status = next((said.word for said in reversed(of_run) if said.time <= time), None)
                if status in ("completed", "rolled_back", "resolved") and self.status(step_id, time) == "needs_human":
                    yield f"{run_of(step_id)} was {status} at {time:.3f}, while the case {step_id} was open"
                    break

    def repeated_undos(self):
        """Only a late result or a case takes a step up again. A crash, or a wider rollback, does not."""
        for step in self.truth.steps.values():
            for done, then in pairwise(self.statuses[step.id]):
                has_cause = then.word == "needs_human" or self.noted(step.id, RESULT, then.time, then.time)
                if done.word == "reversed" and not has_cause:
                    yield f"{step.id} was reversed at {done.time:.3f}, and became {then.word} at {then.time:.3f}"
            for call in self.calls[step.id, UNDO]:
                disowned = self.noted(step.id, GAVE_UP_ON_UNDO, -inf, call.time)
                if self.status(step.id, call.time) == "reversed" and not disowned:
                    yield f"{step.id} was undone at {call.time:.3f}, when it was reversed already"

    def reversed_side_effects(self):
        for step in (step for step in self.truth.steps.values() if not step.undoable):
            if self.calls[step.id, UNDO] or {"reversing", "reversed", "unchanged"} & self.words(step.id):
                yield f"{step.id} was undone or said to be, but cannot be"

    def disorder(self):
        """No undo begins before every newer step has had a verdict, or under a newer open case on its resource."""
        for step in (step for step in self.truth.steps.values() if self.calls[step.id, UNDO]):
            called_at, began_at = self.calls[step.id, UNDO][0].time, self.undoing_began(step.id)
            if self.doomed_at(step.id) > called_at:
                yield f"{step.id} was undone at {called_at:.3f}, in a run that had not failed"
            for newer in self.newer_in_run(step):
                if not judge_parts.share_an_order(self, step, newer.id):
                    continue
                side_by_side = step.independent and newer.independent and step.resource != newer.resource
                if not side_by_side and not self.had_verdict(newer, self.last(newer.id, "started"), called_at):
                    yield f"{step.id} was undone at {called_at:.3f}, before {newer.id} had a verdict"
                if newer.resource == step.resource and self.status(newer.id, began_at) == "needs_human":
                    yield f"{step.id} was undone under the open case of {newer.id}"

    def disorder_on_resources(self):
        """On a resource, undos go by the order of the effects, whatever the run. A stray write has no place in it."""
        for steps in self.steps_on.values():
            writes = [(step, write) for step in steps if (write := self.write_of(step)) and not self.is_stray(write)]
            for (step, write), (newer, over_it) in product(writes, writes):
                if over_it.time <= write.time or not self.changed(over_it):
                    continue
                for call in (call for call in self.calls[step.id, UNDO] if call.time > over_it.time):
                    disowned = self.noted(step.id, GAVE_UP_ON_UNDO, -inf, call.time)
                    if not disowned and not self.had_verdict(newer, self.acted_at(newer.id), call.time):
                        yield f"{step.id} was undone at {call.time:.3f}, under {newer.id}'s write of {over_it.time:.3f}"
                        break

    def unrecorded(self):
        for call in (call for call in self.truth.calls if call.by == ACTION):
            if "started" not in self.words(call.step, call.time):
                yield f"{call.step} was called at {call.time:.3f}, before the ledger had its intent"
        for run in sorted(self.truth.told_completed.keys() - self.account.completed):
            yield f"the agent of {run} was told that it completed, and it did not"

    def differing_copies(self):
        (first, expected), *others = self.account.copies.items()
        for name, copy in others:
            for key in sorted(key for key in expected.keys() | copy.keys() if expected.get(key) != copy.get(key)):
                yield f"{name} differs from {first} in {key}"
