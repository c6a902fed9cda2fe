"""A read just after the ledger's own write can miss it. The record then corrects the read, or puts it in doubt.

A doubt that only steps of the same run cause need not stop the undo: theirs follow, and confirm the state before them.
A rewind may leave those steps out, so the read names the ones that it relies on.
"""

from collections.abc import Sequence

from rollback_processors.core.run.state import RunState, StepState
from rollback_processors.core.run.undoing import undo_follows
from rollback_schemas.limits import split_step_id, step_id
from rollback_schemas.resources import Prior, PriorRead, Write
from rollback_schemas.snapshots import alike
from rollback_schemas.vocabulary import Doubt, Method, Seen, StepStatus


def write_of(run_id: str, step: StepState) -> Write:
    intent = step.intent
    stands = not step.in_doubt and step.calls == 0 and step.status is not StepStatus.COMPENSATED
    before = (intent.before,) if step.method is Method.SNAPSHOT and intent.prior == Seen.REVERSED else ()
    provisional = step.finish is not None and step.finish.provisional
    if step.status is StepStatus.REVERSED:
        left, replaced = before, step.after
    else:
        left, replaced = (step.after[-1:] if stands and not provisional else ()), before
    has_result = step.finish is not None and step.finish.result is not None
    prior_is_known = intent.prior in (None, Seen.REVERSED)
    who = (step_id(run_id, step.number), run_id, intent.action, intent.args)
    return Write(*who, stands, has_result, left, replaced, prior_is_known, step.rewind is not None)


def prior_from_record(read: PriorRead, recent: Sequence[Write]) -> Prior:
    """`recent` has the writes that the read may have missed, oldest first."""
    prior = read.prior
    if not recent or prior.seen not in (None, Seen.APPLIED, Seen.REVERSED):
        return prior
    last = recent[-1]
    is_repeat = _read_the_same(read, last)
    if prior.seen is None:
        # With no read, only the same call by another run is a sign that the change was there already.
        if not (is_repeat and last.stands and not last.has_result):
            return prior
        return _relying_on(prior, [last]) if _is_own(read, last) else _doubted(prior, last, read, usable=False)
    if prior.before and last.left:
        (snapshot,), (left,) = prior.before, last.left
        # Two handlers' plain values, such as `true`, can be equal by chance.
        if alike(snapshot, left, read.ignore) and (is_repeat or len(recent) == 1 or isinstance(left, dict | list)):
            return prior
        if is_repeat and _was_replaced(read, recent):
            # Or someone else has just put it back, which only a rollback of this whole run makes up for.
            corrected = Prior(Seen.REVERSED, last.left)
            return corrected if _is_own(read, last) else _doubted(corrected, last, read, usable=True)
        if is_repeat:
            return _doubted(prior, last, read, usable=False)  # Someone else's value, from before that write or after.
    elif not prior.before and is_repeat:
        only_repeats = all(_read_the_same(read, write) for write in recent)
        if prior.seen == Seen.APPLIED and (only_repeats or last.stands):
            return prior
        if last.stands and _is_own(read, last):
            return Prior(Seen.APPLIED)
    elif is_repeat and last.replaced and _was_replaced(read, recent[:-1]):
        # What the last write left is not known yet. What it found is, and is newer than the read.
        prior = prior._replace(before=last.replaced)
    unchecked = [write for write in recent if not (_is_own(read, write) and write.prior_is_known)]
    prior = _doubted(prior, (unchecked or recent)[-1], read, usable=not unchecked and prior.seen != Seen.APPLIED)
    return _relying_on(prior, recent) if prior.usable else prior


def doubt_in_hindsight(run: RunState, step: StepState, recent: Sequence[Write]) -> str | None:
    """For a step that was recorded with its read unchecked, which it is too late to correct."""
    intent = step.intent
    as_read = Prior(intent.prior, (intent.before,) if step.method is Method.SNAPSHOT else ())
    read = PriorRead(as_read, run.id, intent.action, intent.args, frozenset(intent.args), intent.ignore)
    recent = [
        write._replace(is_rewound=not undo_follows(run, step, _number(write))) if write.run_id == run.id else write
        for write in recent
    ]
    prior = prior_from_record(read, recent)
    was_corrected = prior.before != as_read.before and (prior.doubt is not None or intent.prior == Seen.APPLIED)
    return prior.cause or _cause(recent[-1]) if was_corrected or not prior.usable else None


def _is_own(read: PriorRead, write: Write) -> bool:
    return write.run_id == read.run_id and not write.is_rewound


def _number(write: Write) -> int:
    return split_step_id(write.step_id)[1]


def _relying_on(prior: Prior, writes: Sequence[Write]) -> Prior:
    return prior._replace(relies_on=tuple(map(_number, writes)))


def _cause(write: Write) -> str:
    return f"Step {write.step_id} had written to the same resource less than `settle` before, which a read can miss."


def _doubted(prior: Prior, write: Write, read: PriorRead, *, usable: bool) -> Prior:
    doubt = Doubt.OWN_RUN if _is_own(read, write) else Doubt.OTHER_RUN
    return Prior(prior.seen, prior.before, doubt, _cause(write), usable)


def _was_replaced(read: PriorRead, writes: Sequence[Write]) -> bool:
    earlier = (value for write in writes if _read_the_same(read, write) for value in write.replaced)
    return any(alike(read.prior.before[0], value, read.ignore) for value in earlier)


def _read_the_same(read: PriorRead, write: Write) -> bool:
    """Whether the handler, given that step, would have read just what it read for this one."""
    if read.args_read is None or write.action != read.action:
        return False
    return all(write.args.get(name) == read.args.get(name) for name in read.args_read)
