"""Holds what a ledger said against what truly happened. It shares no code with the product or the simulator.

Whatever goes wrong is a `Violation`, unless it falls under one of the promise's stated limits, and those are counted.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

from tests.simulation.history import (
    ACTION,
    AGENT_SILENT,
    COMMANDED,
    GAVE_UP_ON_ACTION,
    GAVE_UP_ON_UNDO,
    NOTES,
    OUTSIDER,
    RESULT,
    SAW_CHANGE,
    UNDO,
)

LATE_WRITE = "a write landed after the ledger had stopped waiting for its call"
EDIT_AFTER_READ = "someone wrote after the state that the undo's read had shown"
EDIT_IN_SNAPSHOT = "someone wrote between a live agent's snapshots before and after a file action"
STALE_PRIOR = "the one read before the action did not show the latest write"

_GONE = {"reversed", "unchanged", "not_applied"}
_WITH_PERSON = {"needs_human", "compensated", "waived"}
_SURELY_WATCHED_SECONDS = 20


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
        "false nothing-to-undo": case.false_acquittals,
        "someone else's change undone": case.trespasses,
        "loose end": case.loose_ends,
        "true side effect reversed": case.reversed_side_effects,
        "out of order": case.disorder,
        "unrecorded": case.unrecorded,
        "copies differ": case.differing_copies,
    }
    return Judgement([Violation(name, detail) for name, check in checks.items() for detail in check()], case.limits)


def _grouped(records, key):
    groups = defaultdict(list)
    for record in sorted(records, key=lambda record: record.time):
        groups[key(record)].append(record)
    return groups


class _Case:
    def __init__(self, truth, account):
        self.truth, self.account, self.limits = truth, account, Counter()
        self.writes = _grouped(truth.writes, lambda write: write.resource)
        self.calls = _grouped(truth.calls, lambda call: (call.step, call.by))
        self.reads = _grouped(truth.reads, lambda read: read.step)
        self.statuses = _grouped((said for said in account.said if said.word not in NOTES), lambda said: said.step)
        self.notes = _grouped(
            (said for said in account.said if said.word in NOTES), lambda said: (said.step, said.word)
        )
        self.steps_of = defaultdict(list)
        for step in truth.steps.values():
            self.steps_of[step.run].append(step)

    def false_reversals(self):
        """Each `reversed` must be true when it is said, and the last must stay true."""
        for step in self.truth.steps.values():
            statuses = self.statuses[step.id]
            for said in (said for said in statuses if said.word == "reversed"):
                if (effect := self.effect(step, said.time)) and not self.came_too_late(step, effect, said.time):
                    yield f"{step.id} was reversed at {said.time:.3f}, while its write of {effect.time:.3f} stood"
            effect = self.effect(step)
            if effect and self.status(step.id) == "reversed":
                watched = self.truth.calm_from < effect.time < statuses[-1].time + _SURELY_WATCHED_SECONDS
                if watched or not self.came_too_late(step, effect, float("inf")):
                    yield f"{step.id} is still reversed, though its write of {effect.time:.3f} stands"

    def came_too_late(self, step, effect, time):
        """Whether a stray call put the effect there once the undoing had begun, with no word of that by `time`."""
        writes = [write for write in self.writes[step.resource] if effect.time <= write.time <= time]
        last = next(w for w in reversed(writes) if w is effect or (w.by == UNDO and w.value == effect.value))
        began = min((said.time for said in self.statuses[step.id] if said.word == "reversing"), default=time)
        unreported = [] if self.noted(step.id, RESULT, effect.time, time) else [effect]
        suspects = unreported if last is effect else [*unreported, last]
        return any(write.time > began and self.is_stray(write) for write in suspects) and self.excuse(LATE_WRITE)

    def false_acquittals(self):
        for step in self.truth.steps.values():
            status = self.status(step.id)
            for write in (w for w in self.writes[step.resource] if w.by == ACTION and w.step == step.id):
                if status == "not_applied":
                    yield f"{step.id} is not_applied, but it wrote at {write.time:.3f}"
                changed = self.holders(step.resource, write)[0] != write.value
                if status == "unchanged" and changed and not self.could_not_see(step, write):
                    yield f"{step.id} is unchanged, but it changed {step.resource} at {write.time:.3f}"

    def could_not_see(self, step, write):
        later = (other for other in self.writes[step.resource] if other.time > write.time)
        overwritten = any(self.between_snapshots(step.id, other) for other in later)
        return (overwritten and self.excuse(EDIT_IN_SNAPSHOT)) or self.prior_missed_a_write(step, write)

    def prior_missed_a_write(self, step, write):
        between = (w for w in self.writes[step.resource] if self.prior_as_of(step.id) < w.time <= write.time)
        return any(other is not write for other in between) and self.excuse(STALE_PRIOR)

    def trespasses(self):
        """An undo may take away neither an outsider's edit nor the change of a run that has not failed."""
        for undo in (write for write in self.truth.writes if write.by == UNDO):
            value, holders = self.holders(undo.resource, undo)
            for victim in holders if value != undo.value else ():
                if self.stands_in_its_own_right(victim, undo) and not self.could_not_know(undo, victim):
                    whose = victim.step or "an outsider"
                    yield f"the undo of {undo.step} at {undo.time:.3f} took away {whose}'s write of {victim.time:.3f}"

    def stands_in_its_own_right(self, write, undo):
        if write.by == OUTSIDER:
            return True
        run = self.truth.steps[write.step].run
        return run != undo.step.rpartition(":")[0] and self.account.failed_at.get(run, float("inf")) > undo.time

    def could_not_know(self, undo, victim):
        if self.is_stray(undo):
            return self.excuse(LATE_WRITE)
        if victim.by == OUTSIDER and self.between_snapshots(undo.step, victim):
            return self.excuse(EDIT_IN_SNAPSHOT)
        if victim.by == OUTSIDER:
            reads = [read for read in self.reads[undo.step] if read.time <= undo.call.time]
            # With an outside poller, the undo's caller has read nothing itself.
            basis = [read for read in reads if read.caller == undo.call.caller][-1:] or reads
            told = self.noted(undo.step, SAW_CHANGE, victim.time, undo.call.time)
            return any(read.as_of < victim.time for read in basis) and not told and self.excuse(EDIT_AFTER_READ)
        # The ledger knows of other runs' steps, so no stale read excuses undoing a newer one.
        older = self.last(victim.step, "started") <= self.last(undo.step, "started")
        return older and self.prior_as_of(undo.step) < victim.time and self.excuse(STALE_PRIOR)

    def between_snapshots(self, step_id, write):
        """A read between the action's call and its result is a file action's snapshot of its own work."""
        return not self.notes[step_id, AGENT_SILENT] and any(
            self.prior_as_of(step_id) < write.time <= read.as_of and call.time < read.time < result.time
            for call in self.calls[step_id, ACTION]
            for read in self.reads[step_id]
            for result in self.notes[step_id, RESULT]
        )

    def loose_ends(self):
        cases = Counter(self.account.open_cases)
        words = defaultdict(set)
        for step_id in [step_id for step_id, statuses in self.statuses.items() if statuses]:
            run, status = step_id.rpartition(":")[0], self.status(step_id)
            words[run].add(status)
            if run in self.account.failed_at and status not in _GONE | _WITH_PERSON:
                yield f"{step_id} is left {status}"
            if cases.pop(step_id, 0) != (status == "needs_human"):
                yield f"{step_id} is {status}, with {self.account.open_cases.count(step_id)} open cases"
        yield from (f"the case {step_id} has no step" for step_id in cases)
        for run, status in self.account.runs.items():
            due = "needs_human" if "needs_human" in words[run] else "resolved" if words[run] - _GONE else "rolled_back"
            if status != (due if run in self.account.failed_at else "completed"):
                yield f"{run} is left {status}, with steps that are {sorted(words[run])}"

    def reversed_side_effects(self):
        for step in (step for step in self.truth.steps.values() if not step.undoable):
            if self.calls[step.id, UNDO] or {"reversing", "reversed", "unchanged"} & self.words(step.id):
                yield f"{step.id} was undone or said to be, but cannot be"

    def disorder(self):
        """No undo begins before every newer step has had a verdict, or under a newer open case on its resource."""
        for steps in self.steps_of.values():
            for step in (step for step in steps if self.calls[step.id, UNDO]):
                called_at = self.calls[step.id, UNDO][0].time
                # Not when it became `reversing`: a step that a person retries is so while it waits its turn.
                began_at = min([called_at, *(said.time for said in self.notes[step.id, COMMANDED])])
                if self.account.failed_at.get(step.run, float("inf")) > called_at:
                    yield f"{step.id} was undone at {called_at:.3f}, in a run that had not failed"
                for newer in (other for other in steps if other.number > step.number):
                    if not self.words(newer.id, called_at) & (_GONE | _WITH_PERSON):
                        yield f"{step.id} was undone at {called_at:.3f}, before {newer.id} had a verdict"
                    if newer.resource == step.resource and self.status(newer.id, began_at) == "needs_human":
                        yield f"{step.id} was undone under the open case of {newer.id}"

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

    def holders(self, resource, until):
        """A resource's value before a write or at a time, and the writes of actions and outsiders that it is from."""
        value, origins, past = None, [], []
        for write in self.writes[resource]:
            if write is until or (isinstance(until, float) and write.time > until):
                break
            if write.by != UNDO:
                origins = [*(origins if write.value == value else ()), write]
            elif write.value != value:
                # An undo brings back what its step had found, and with it whoever had put that there.
                began = self.last(write.step, "started")
                origins = next((o for time, v, o in reversed(past) if v == write.value and time <= began), [])
            value = write.value
            past.append((write.time, value, origins))
        return value, origins

    def effect(self, step, time=float("inf")):
        """The step's own write, if it changed the resource and stands at `time`."""
        holders = self.holders(step.resource, float(time))[1]
        if not holders or holders[0].step != step.id or self.rewrote_its_prior_state(step, holders[0]):
            return None
        return holders[0]

    def rewrote_its_prior_state(self, step, write):
        """It put back what its first read had shown, over a write that came after that read."""
        as_of = self.prior_as_of(step.id)
        was_so = as_of < write.time and self.holders(step.resource, as_of)[0] == write.value
        return was_so and self.prior_missed_a_write(step, write)

    def is_stray(self, write):
        if write.by == ACTION:
            return write.after_call or self.noted(write.step, GAVE_UP_ON_ACTION, float("-inf"), write.time)
        return write.after_call or self.noted(write.step, GAVE_UP_ON_UNDO, write.call.time, write.time)

    def prior_as_of(self, step_id):
        reads = [read for read in self.reads[step_id] if read.time <= self.last(step_id, "started")]
        return reads[-1].as_of if reads else float("inf")

    def excuse(self, limit):
        self.limits[limit] += 1
        return True

    def noted(self, step_id, word, start, end):
        return any(start <= said.time <= end for said in self.notes[step_id, word])

    def words(self, step_id, time=float("inf")):
        return {said.word for said in self.statuses[step_id] if said.time <= time}

    def status(self, step_id, time=float("inf")):
        return next((said.word for said in reversed(self.statuses[step_id]) if said.time <= time), None)

    def last(self, step_id, word):
        return max((said.time for said in self.statuses[step_id] if said.word == word), default=float("-inf"))
