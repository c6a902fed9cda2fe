"""The promise's stated limits. Each is a write that the ledger cannot know of; its own known writes excuse nothing.

Each question is answered with the limit that applies, or with `None`.
"""

from math import inf

from tests.simulation.facts import WITH_PERSON, run_of
from tests.simulation.history import ACTION, AGENT_SILENT, OUTSIDER, RESULT, SAW_CHANGE, UNDO

STRAY_ACTION = "excused: an action's write landed after the ledger had stopped waiting for it"
STRAY_UNDO = "excused: an undo's write landed after the ledger had stopped waiting for it"
EDIT_MISSED_BY_PRIOR = "excused: an outsider wrote, and the read before the action missed it"
UNKNOWN_WRITE_BEHIND_OWN = "excused: a prior read missed an unknown write that its own run had just written over"
EDIT_AFTER_READ = "excused: an outsider wrote after the state that the undo's read had shown"
EDIT_IN_SNAPSHOT = "excused: an outsider wrote between the snapshots before and after an action"
BLIND_IN_DOUBT = "excused: a step in doubt has a blind probe, and no witness can be demanded of it"

_SURELY_WATCHED_SECONDS = 20


def stray(facts, write):
    if write is None or not facts.is_stray(write):
        return None
    return STRAY_ACTION if write.by == ACTION else STRAY_UNDO


def for_a_wrong_prior(facts, write):
    """Why the ledger could not know what an action's write replaced."""
    if facts.is_stray(write):
        return STRAY_ACTION
    change, read = facts.last_change(write.resource, write.time), facts.prior_read(write.step)
    if read is not None and _is_its_own_runs(facts, change, write):
        # The ledger allows for that write: the read shows it, or what it replaced. Unless it has missed one more.
        while _is_its_own_runs(facts, change, write):
            change = facts.last_change(write.resource, change.time)
        missed = change is not None and read.as_of < change.time and (change.by == OUTSIDER or facts.is_stray(change))
        return UNKNOWN_WRITE_BEHIND_OWN if missed else None
    # Even a read that shows so young a change can be taken for stale, if it contradicts the ledger's own write.
    if change is None or (read is not None and change.time < read.time - facts.truth.longest_lag):
        return None
    return EDIT_MISSED_BY_PRIOR if change.by == OUTSIDER else stray(facts, change)


def _is_its_own_runs(facts, change, write):
    if change is None or change.by != ACTION or facts.is_stray(change):
        return False
    return run_of(change.step) == run_of(write.step)


def for_a_standing_effect(facts, step, effect, time):
    """Why a step could be `reversed` at `time`, though its write stood."""
    returned = "applied" in facts.words(step.id, time)
    if step.blind:
        return None if returned else BLIND_IN_DOUBT
    if step.needs_result and not returned:
        return None
    if write := stray_behind(facts, step, effect, time):
        return stray(facts, write)
    # It put back what its first read had shown, or what the record corrected that to, over a write that both missed.
    read = facts.prior_read(step.id)
    moments = () if read is None else (read.as_of, read.time)
    rewrote = any(facts.holders(step.resource, moment)[0] == effect.value for moment in moments)
    return for_a_wrong_prior(facts, effect) if rewrote else None


def stray_behind(facts, step, effect, time):
    """The last stray write that put the effect there once the undoing had begun, with no word of that by `time`."""
    began = min((said.time for said in facts.statuses[step.id] if said.word == "reversing"), default=time)
    suspects = [] if facts.noted(step.id, RESULT, effect.time, time) else [effect]
    # The undo of a step that came after the late effect puts that back however punctual it is, so it is not the cause.
    late_from = effect.time if suspects and effect.time > began and facts.is_stray(effect) else inf
    suspects += [
        write
        for write in facts.writes[step.resource]
        if write.by == UNDO
        and write.value == effect.value
        and effect.time < write.time <= time
        and facts.changed(write)
        and facts.acted_at(write.step) < late_from
    ]
    return next((write for write in reversed(suspects) if write.time > began and facts.is_stray(write)), None)


def escaped_a_watch(facts, step, write):
    """Whether a stray write landed while its own step was surely watched, and no case came of it."""
    owner = facts.truth.steps.get(write.step)
    if owner is None or owner.run != step.run or owner.blind or owner.needs_result or not owner.readable:
        return False
    if facts.status(owner.id) != "reversed" or any(facts.status(kin.id) in WITH_PERSON for kin in facts.kin(step)):
        return False
    in_time = facts.truth.calm_from < write.time < facts.last(owner.id, "reversed") + _SURELY_WATCHED_SECONDS
    return in_time and not _watch_may_have_ended(facts, owner, write)


def _watch_may_have_ended(facts, step, stray_write):
    """Someone else changed the resource, or the ledger had to take it that they did."""
    acted_at, undoing_at = facts.acted_at(step.id), facts.undoing_began(step.id)
    for write in (write for write in facts.writes[step.resource] if write is not stray_write):
        if write.by == OUTSIDER or facts.are_apart(step, write.step):
            if write.time > acted_at:
                return True
        elif write.time > undoing_at and (write.by == ACTION or facts.is_stray(write)) and facts.changed(write):
            return True
    # A step whose action was never called is at a resource that only the ledger knows, so it could be this one.
    uncalled = [step_id for step_id in facts.place if step_id not in facts.truth.steps]
    for other in [*(other.id for other in facts.steps_on[step.resource]), *uncalled]:
        busy = facts.words(other, since=acted_at) - {"started", "not_applied"} or facts.status(other) == "started"
        if busy and facts.are_apart(step, other):
            return True
    return False


def for_unchanged(facts, step, write):
    """Why a step could be `unchanged`, though its write changed the resource."""
    for later in (other for other in facts.writes[step.resource] if other.time > write.time):
        limit = EDIT_IN_SNAPSHOT if later.by == OUTSIDER else stray(facts, later)
        if limit and _between_snapshots(facts, step.id, later):
            return limit
    return for_a_wrong_prior(facts, write)


def for_a_trespass(facts, undo, victim):
    """Why an undo could take away a write that stood in its own right."""
    brought_it = facts.last_change(undo.resource, undo.time)
    if limit := stray(facts, undo) or stray(facts, victim):
        return limit
    if brought_it is not None and brought_it.time > victim.time and facts.is_stray(brought_it):
        return stray(facts, brought_it)
    # Its snapshot took a stray write for the action's own, and that write had brought the victim's value back.
    for write in (write for write in facts.writes[undo.resource] if victim.time < write.time < undo.time):
        if write.value == victim.value and facts.is_stray(write) and _between_snapshots(facts, undo.step, write):
            return stray(facts, write)
    if victim.by != OUTSIDER:
        # The ledger knows of other runs' steps, so no stale read excuses undoing one. A wrong record of it does.
        return EDIT_IN_SNAPSHOT if _took_an_edit_for_its_own(facts, victim, undo.value) else None
    if _between_snapshots(facts, undo.step, victim):
        return EDIT_IN_SNAPSHOT
    reads = [read for read in facts.reads[undo.step] if read.time <= undo.call.time]
    # With an outside poller, the undo's caller has read nothing itself.
    basis = [read for read in reads if read.caller == undo.call.caller][-1:] or reads
    told = facts.noted(undo.step, SAW_CHANGE, victim.time, undo.call.time)
    return EDIT_AFTER_READ if any(read.as_of < victim.time for read in basis) and not told else None


def _took_an_edit_for_its_own(facts, write, value):
    """The snapshot after an action missed its write, and showed an outsider's that the one before had missed."""
    stale = (read for read in facts.reads[write.step] if read.as_of < write.time < read.time)
    shown = (facts.last_change(write.resource, read.as_of) for read in stale)
    edits = (edit for edit in shown if edit is not None and (edit.by, edit.value) == (OUTSIDER, value))
    return any(_between_snapshots(facts, write.step, edit) for edit in edits)


def _between_snapshots(facts, step_id, write):
    """A read between the action's call and its result is its snapshot of its own work. An external one may be later."""
    step, prior, results = facts.truth.steps.get(step_id), facts.prior_read(step_id), facts.notes[step_id, RESULT]
    if step is None or prior is None or not results or facts.notes[step_id, AGENT_SILENT]:
        return False
    until = max(results[-1].time, facts.undoing_began(step_id) if step.learns_effect else -inf)
    reads = (read for read in facts.reads[step_id] if facts.acted_at(step_id) < read.time < until)
    return any(prior.as_of < write.time <= read.as_of for read in reads)
