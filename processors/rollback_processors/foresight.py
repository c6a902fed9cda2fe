"""What rollbacks would make of each step, going by the record alone. The rules are asked, and not written again."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from rollback_processors.core import RunState, StepState
from rollback_processors.core.resource import turns
from rollback_processors.core.resource.uses import Stage, Use, use_of
from rollback_processors.core.run.decide import is_held_by_a_hole
from rollback_processors.core.run.evidence import warning_of_unfinished_work
from rollback_processors.core.run.state import AWAITING_VERDICT
from rollback_processors.core.run.undoing import verdict_from_part, verdict_from_record
from rollback_processors.storage import Queries
from rollback_processors.storage.standing import newest_standing
from rollback_schemas.events import Confirmation
from rollback_schemas.vocabulary import CaseReason, Method, Reversibility, Seen, StepStatus, UndoOutcome

Fate = Literal["undo", "person", "conflict", "nothing"]
StepKey = tuple[str, int]
Rollback = Sequence[tuple[RunState, StepState]]
"""The steps of a run and its descendants in the order of their undos, each with its run as if it had failed."""

_STAYS = "It will not be undone."
_UNLESS = "unless someone else has changed it since"


class Foreseen(NamedTuple):
    fate: Fate
    detail: str


class _Entry(NamedTuple):
    use: Use
    run: RunState
    step: StepState
    rollback: int
    place: int
    """In the order of its rollback."""


def foresee(rollbacks: Iterable[Rollback], queries: Queries) -> dict[StepKey, Foreseen]:
    """For rollbacks that are made together."""
    foreseen: dict[StepKey, Foreseen] = {}
    by_resource: dict[str, list[_Entry]] = defaultdict(list)
    for index, rollback in enumerate(rollbacks):
        for place, (run, step) in enumerate(rollback):
            foreseen[run.id, step.number] = _by_itself(run, step)
            if step.intent.resource is not None:
                by_resource[step.intent.resource].append(_Entry(use_of(run, step), run, step, index, place))
    for resource, entries in by_resource.items():
        standing = newest_standing(queries, resource, limit=len(entries) + 2)
        _find_conflicts(entries, [use for use in standing if use[:2] not in foreseen], foreseen)
    return foreseen


def _by_itself(run: RunState, step: StepState) -> Foreseen:
    if step.status is StepStatus.NEEDS_HUMAN:
        return Foreseen("person", f"{_STAYS} Its case is open already.")
    if step.status not in AWAITING_VERDICT:
        return Foreseen("nothing", f"It is {step.status}.")
    if step.intent_is_lost or is_held_by_a_hole(run, step):
        return Foreseen("person", "Part of the run's record cannot be read, so a person decides.")
    if step.method is Method.NONE:
        return Foreseen("person", "No call can undo it, so a person gets its next steps.")
    if verdict := verdict_from_record(step) or verdict_from_part(run, step):
        fate: Fate = "conflict" if verdict.reason == CaseReason.CONFLICT else "person"
        return Foreseen("nothing" if verdict.status == StepStatus.UNCHANGED else fate, f"{_STAYS} {verdict.detail}")
    if step.can_probe and step.intent.prior == Seen.APPLIED:
        detail = "It was already so before the action, unless that read missed an earlier step's write."
        return Foreseen("nothing", f"{_STAYS} {detail}")
    return _by_its_reads(step)


def _by_its_reads(step: StepState) -> Foreseen:
    if _was_last_seen_changed(step):
        return Foreseen("conflict", f"{_STAYS} The latest read showed that someone else has changed it since.")
    if warning_of_unfinished_work(step):
        return Foreseen("person", "Its undo is called, but its work may still be going on, so a person decides.")
    if step.method is Method.SNAPSHOT and step.needs_witness and not step.intent.expected:
        if step.snapshot_due_at is not None:
            return Foreseen(
                "nothing", "It will not be undone, unless a second snapshot shows that it changed something."
            )
        return Foreseen("person", "No snapshot has shown a change, so no undo can be confirmed, and a person decides.")
    if step.reversibility is Reversibility.FILE_STATE:
        return Foreseen("undo", f"Undo it at its own site{f', {_UNLESS}' if step.can_probe else ''}.")
    return Foreseen("undo", f"Reverse it, {_UNLESS}. Then probe until it has read as gone for {step.terms.settle:g} s.")


def _was_last_seen_changed(step: StepState) -> bool:
    for event in reversed(step.trail):
        read = event.data
        if isinstance(read, Confirmation) and read.obstacle is None and read.seen in tuple(Seen):
            # A second snapshot differs too, and is then taken for the action's own change.
            return read.seen == Seen.CHANGED and not (read.value and read.value == step.after)
    return False


def _find_conflicts(entries: list[_Entry], others: list[Use], foreseen: dict[StepKey, Foreseen]) -> None:
    """Newest first, since a step that stays makes a conflict of each one beneath it."""
    staying = _few(others)
    with_a_case: dict[str, Use] = {}
    undone_last: dict[int, _Entry] = {}
    by_turn: dict[int, dict[str, Use]] = defaultdict(dict)
    for entry in entries:
        by_turn[entry.use.turn][entry.run.id] = entry.use
    newer: list[Use] = []
    for entry in sorted(entries, key=lambda entry: (entry.use.turn, entry.step.rank), reverse=True):
        ours, run, step = entry[:3]
        if foreseen[ours[:2]].fate == "undo":
            in_the_way = [*staying, *newer, *_few(by_turn[ours.turn].values())]
            last = undone_last.get(entry.rollback)
            if last is not None and last.place > entry.place and last.run.id != run.id:
                in_the_way.append(last.use._replace(stage=Stage.STANDING))  # A child whose turn comes later.
            apart = {use for use in in_the_way if use.run_id == run.id and not run.undoes_together(step, use.number)}
            found = turns.obstruction(ours, step, in_the_way, (), apart)
            if found is not None and found.outcome is UndoOutcome.CONFLICT:
                foreseen[ours[:2]] = Foreseen("conflict", f"{_STAYS} {found.reason}")
            elif (blocker := with_a_case.get(run.id)) is not None:
                detail = f"Step {blocker.number} changed the same resource later, and will be with a person."
                foreseen[ours[:2]] = Foreseen("conflict", f"{_STAYS} {detail}")
        fate = foreseen[ours[:2]].fate
        if fate in ("person", "conflict"):
            with_a_case[run.id] = ours
        if fate in ("person", "conflict") or step.status is StepStatus.WAIVED:
            staying = _few(sorted([*staying, ours._replace(stage=Stage.STANDING)], key=lambda use: -use.turn))
        elif fate == "undo":
            newer = [ours._replace(stage=Stage.QUEUED)]
            if entry.rollback not in undone_last or undone_last[entry.rollback].place < entry.place:
                undone_last[entry.rollback] = entry


def _few(uses: Iterable[Use]) -> list[Use]:
    """The first of each of the first two runs. Whichever run asks, one of them is then another's."""
    first: dict[str, Use] = {}
    for use in uses:
        first.setdefault(use.run_id, use)
        if len(first) == 2:
            break
    return list(first.values())
