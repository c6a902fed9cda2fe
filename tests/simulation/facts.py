"""The true history and the ledger's account, indexed for the questions that the judge asks."""

from collections import defaultdict
from math import inf

from tests.simulation.history import (
    ACTION,
    COMMANDED,
    GAVE_UP_ON_ACTION,
    GAVE_UP_ON_UNDO,
    JOINED,
    NOTES,
    OUTSIDER,
    REWOUND,
    UNDO,
)

GONE = {"reversed", "unchanged", "not_applied"}
WITH_PERSON = {"needs_human", "compensated", "waived"}


def _grouped(records, key):
    groups = defaultdict(list)
    for record in sorted(records, key=lambda record: record.time):
        groups[key(record)].append(record)
    return groups


def run_of(step_id):
    return step_id.rpartition(":")[0]


class Facts:
    def __init__(self, truth, account):
        self.truth, self.account = truth, account
        self.writes = _grouped(truth.writes, lambda write: write.resource)
        self.calls = _grouped(truth.calls, lambda call: (call.step, call.by))
        self.reads = _grouped(truth.reads, lambda read: read.step)
        self.statuses = _grouped((said for said in account.said if said.word not in NOTES), lambda said: said.step)
        self.notes = _grouped((s for s in account.said if s.word in NOTES), lambda said: (said.step, said.word))
        self.place = {said.step: place for place, said in enumerate(account.said) if said.word == "started"}
        """Within a run, a step is newer than another if its last start came later in the log."""
        self.joined = {said.step: place for place, said in enumerate(account.said) if said.word == JOINED}
        """A child's place among its parent's steps, likewise."""
        self.statuses_of_run = _grouped(account.run_statuses, lambda said: said.step)
        self.children_of = defaultdict(list)
        for child, place in truth.children.items():
            if child in self.joined or place.latest < inf:
                self.children_of[place.run].append(child)
        self.steps_of, self.steps_on = defaultdict(list), defaultdict(list)
        for step in sorted(truth.steps.values(), key=lambda step: self.place.get(step.id, -1)):
            self.steps_of[step.run].append(step)
            self.steps_on[step.resource].append(step)
        self.replaced = {}
        """The value that each write found."""
        for writes in self.writes.values():
            self.replaced.update(zip(writes, [None, *(write.value for write in writes)], strict=False))

    def newer_in_run(self, step):
        steps = self.steps_of[step.run]
        return steps[steps.index(step) + 1 :]

    def family(self, run):
        """The run and its descendants."""
        return [run, *(each for child in self.children_of[run] for each in self.family(child))]

    def steps_in_family(self, run):
        return [step for each in self.family(run) for step in self.steps_of[each]]

    def failed_at(self, run):
        return self.account.failed_at.get(run, inf)

    def rewound_at(self, step_or_child):
        """When a rewind first took it in. Whether it rightly did is a check of its own."""
        return min((said.time for said in self.notes[step_or_child, REWOUND]), default=inf)

    def rewinds_of(self, step_or_child):
        """Each that took it in, by the position of its event, oldest first."""
        return [said.position for said in self.notes[step_or_child, REWOUND]]

    def doomed_at(self, step_id):
        """From when it is to be undone."""
        return min(self.failed_at(run_of(step_id)), self.rewound_at(step_id))

    def are_apart(self, step, other_id):
        """Whether the other is in another run, or outside the part that the step was rewound in."""
        return run_of(other_id) != step.run or self.rewinds_of(step.id)[:1] not in ([], self.rewinds_of(other_id)[:1])

    def kin(self, step):
        """The steps of its run on its resource, itself among them, oldest first. Not those rewound before it began."""
        began = self.last(step.id, "started")
        others = (other for other in self.steps_of[step.run] if other.resource == step.resource)
        return [other for other in others if other == step or self.rewound_at(other.id) >= began]

    def write_of(self, step):
        return next((w for w in self.writes[step.resource] if w.by == ACTION and w.step == step.id), None)

    def changed(self, write):
        return write.value != self.replaced[write]

    def last_change(self, resource, before):
        return next((w for w in reversed(self.writes[resource]) if w.time < before and self.changed(w)), None)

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
                began = self.acted_at(write.step)
                origins = next((o for time, v, o in reversed(past) if v == write.value and time <= began), [])
            value = write.value
            past.append((write.time, value, origins))
        return value, origins

    def effect(self, step, time=inf, part=None):
        """The step's own write, if it changed the resource and stands at `time`. It is undone with `part`."""
        value, holders = self.holders(step.resource, float(time))
        if not holders or holders[0].step != step.id or not self.changed(holders[0]):
            return None
        # The state that a rollback is heading for will do while it is under way, or once a person has the older steps.
        kin = self.kin(step)
        unfinished = time < inf or any(self.status(older.id) in WITH_PERSON for older in kin[: kin.index(step)])
        found = self.found_by_its_run(step, holders[0], time, part) if unfinished else ()
        goals = [*self.older_priors(step, time), *found]
        return None if value in goals else holders[0]

    def older_priors(self, step, time):
        """Once older steps of the run are being undone too, what must be true is what they had found."""
        kin, priors = self.kin(step), []
        for older in kin[: kin.index(step)]:
            if self.noted(older.id, COMMANDED, -inf, time):
                priors.append(self.holders(step.resource, float(self.acted_at(older.id)))[0])
            if self.status(older.id, time) == "reversed":
                break
        return priors

    def found_by_its_run(self, step, write, time, part=None):
        """What the unbroken line of its run's actions before `write` had replaced, if their undos follow its own."""

        def follows(step_id):
            is_doomed = self.doomed_at(step_id) < inf and self.doomed_at(step_id) <= time
            return is_doomed and run_of(step_id) == step.run and (part is None or step_id in part)

        for earlier in reversed([other for other in self.writes[step.resource] if other.time < write.time]):
            if earlier.by == ACTION and follows(earlier.step):
                yield self.replaced[earlier]
                if read := self.prior_read(earlier.step):  # If that was wrong, the charge is that step's.
                    yield self.holders(step.resource, read.as_of)[0]
            elif self.changed(earlier):
                return

    def is_stray(self, write):
        """It landed after the ledger had stopped waiting for its call."""
        if write.by == OUTSIDER:
            return False
        if write.by == ACTION:
            return write.after_call or self.noted(write.step, GAVE_UP_ON_ACTION, -inf, write.time)
        return write.after_call or self.noted(write.step, GAVE_UP_ON_UNDO, write.call.time, write.time)

    def acted_at(self, step_id):
        """When its action was called, or would have been."""
        calls = self.calls[step_id, ACTION]
        return calls[0].time if calls else self.last(step_id, "started")

    def prior_read(self, step_id):
        return next((read for read in reversed(self.reads[step_id]) if read.time <= self.acted_at(step_id)), None)

    def undoing_began(self, step_id):
        """Not when it became `reversing`: a step that a person retries is so while it waits its turn."""
        return min((each.time for each in self.notes[step_id, COMMANDED] + self.calls[step_id, UNDO]), default=inf)

    def noted(self, step_id, word, start, end):
        return any(start <= said.time <= end for said in self.notes[step_id, word])

    def words(self, step_id, time=inf, since=-inf):
        return {said.word for said in self.statuses[step_id] if since <= said.time <= time}

    def status(self, step_id, time=inf):
        return next((said.word for said in reversed(self.statuses[step_id]) if said.time <= time), None)

    def had_verdict(self, step, since, time):
        return bool(self.words(step.id, time, since) & (GONE | WITH_PERSON))

    def last(self, step_id, word):
        return max((said.time for said in self.statuses[step_id] if said.word == word), default=-inf)
