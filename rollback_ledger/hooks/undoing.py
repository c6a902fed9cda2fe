"""Finds the latest turns that changed something, in whichever conversation, and rewinds them."""

import time
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from rollback_ledger.connectors.workspace.folder import Foresight, foresee
from rollback_ledger.hooks.journal import OpenCall, Turn
from rollback_ledger.hooks.outcomes import (
    Outcome,
    Status,
    StepOutcome,
    TurnOutcome,
    outcome_of,
    paths_of,
    reasons_of,
    some_of,
)
from rollback_ledger.hooks.recorder import Recorder
from rollback_producers.errors import Refusal, UnknownRun
from rollback_producers.run import REWIND_SECONDS
from rollback_schemas.base import utc
from rollback_schemas.events import RewindStarted
from rollback_schemas.limits import MAX_STEPS, split_step_id
from rollback_schemas.reports import Report, StepReport
from rollback_schemas.vocabulary import GONE, Reversibility, StepStatus

_CLOSED = (StepStatus.COMPENSATED, StepStatus.WAIVED)
_UNKNOWN = "What it changed is not on record."


class _Found(NamedTuple):
    turn: Turn
    steps: list[StepReport]
    """Those that may have changed something and have not been rewound, newest first."""


def preview(recorder: Recorder, turns: int) -> Outcome:
    """Changes nothing. A call that is still open is shown as if it had been cut off."""
    found = list(islice(_turns_with_changes(recorder), turns))
    in_the_folder = [step.id for each in found for step in each.steps if not _open_call(recorder, step)]
    foreseen = foresee(recorder.project.root, recorder.site, in_the_folder)
    outcomes = []
    for turn, steps in found:
        planned = [_planned(recorder, step, foreseen.get(step.id)) for step in steps]
        outcomes.append(_of_turn(turn, planned, is_unfinished=bool(recorder.open_in(turn.conversation))))
    return Outcome(
        project=str(recorder.project.root),
        url=recorder.url,
        status="preview" if found else "nothing_to_undo",
        turns=outcomes,
    )


def undo(recorder: Recorder, turns: int, previewed: list[str], by: str) -> Outcome:
    found = list(islice(_turns_with_changes(recorder), turns))
    if [step.id for each in found for step in each.steps] != previewed:
        run_id = split_step_id(previewed[0])[0]
        if any(step.id == previewed[0] and step.rewound for step in recorder.client.report(run_id).steps):
            raise Refusal(f"This undo has already been begun. `rollback-ledger show {run_id}` tells how far it is.")
        raise Refusal("The agent has gone on since the preview, so nothing was undone. Stop it, and try again.")
    conversations = {each.turn.conversation for each in found}
    for call in reversed([call for call in recorder.calls.open if call.conversation in conversations]):
        recorder.calls.abandon(call)
    # That can have added steps, and each is now known for what it is.
    chosen = [each.turn for each in found]
    found = [each for each in islice(_turns(recorder), _depth(recorder, chosen)) if each.turn in chosen or each.steps]
    for turn, steps in found:
        recorder.journal.add_untold(turn.conversation, [step.id for step in steps])
    foreseen = foresee(recorder.project.root, recorder.site, [step.id for each in found for step in each.steps])
    parts = _rewind(recorder, {turn.run_id: turn.savepoint for turn, _ in found}, by)
    for conversation in conversations:
        recorder.rest(conversation)

    latest = {step.id: step for part in parts for step in part.steps}
    outcomes = [_of_turn(turn, [outcome_of(latest.pop(step.id)) for step in steps]) for turn, steps in found]
    for step in (step for turn in outcomes for step in turn.steps):
        if step.status == StepStatus.REVERSED and step.id in foreseen:
            step.restored = list(foreseen[step.id].restores)
    left = [outcome_of(step) for step in latest.values() if step.status not in (*GONE, *_CLOSED)]
    stands = bool(left) or any(step.not_undone for turn in outcomes for step in turn.steps)
    status: Status = "needs_human" if stands else "rolled_back"
    if not all(part.status.settled for part in parts):
        status = "rolling_back"
    return Outcome(
        project=str(recorder.project.root), url=recorder.url, status=status, turns=outcomes, left_from_before=left
    )


def _depth(recorder: Recorder, chosen: list[Turn]) -> int:
    return next(depth for depth, each in enumerate(_turns(recorder), 1) if each.turn == chosen[-1])


def _rewind(recorder: Recorder, savepoints: dict[str, str], by: str) -> list[Report]:
    """All are begun before any is waited for, since one conversation's change may lie on another's."""
    runs = [recorder.conversations.take(run_id) for run_id in savepoints]
    cause = f"{by} asked for it with `rollback-ledger undo`."
    events = [run.event(RewindStarted(owner=run.owner, to=savepoints[run.id], error=cause)) for run in runs]
    for run, receipt in zip(runs, [recorder.client.log.append(event) for event in events], strict=True):
        if (refusal := receipt.result().refusal) is not None:
            raise Refusal(f"Run {run.id!r} was not rewound: {refusal}.")
    give_up_at = time.monotonic() + REWIND_SECONDS
    return [
        recorder.client.part(run.id, event.id, max(0, give_up_at - time.monotonic()))
        for run, event in zip(runs, events, strict=True)
    ]


def _turns_with_changes(recorder: Recorder) -> Iterator[_Found]:
    return (found for found in _turns(recorder) if found.steps)


def _turns(recorder: Recorder) -> Iterator[_Found]:
    """Those that can be gone back to, newest first."""

    @cache
    def steps_by_savepoint(run_id: str) -> dict[str, list[StepReport]]:
        try:
            report = recorder.client.report(run_id)
        except UnknownRun:
            return {}
        usable = [savepoint for savepoint in report.savepoints if savepoint.usable and report.failure is None]
        ends = [*(savepoint.after_step for savepoint in usable[1:]), MAX_STEPS]
        steps = {step.number: step for step in report.steps}
        return {
            savepoint.name: [
                steps[n] for n in range(min(end, max(steps, default=0)), savepoint.after_step, -1) if n in steps
            ]
            for savepoint, end in zip(usable, ends, strict=False)
        }

    for turn in recorder.journal.turns():
        if (steps := steps_by_savepoint(turn.run_id).pop(turn.savepoint, None)) is not None:
            yield _Found(turn, [step for step in steps if _may_have_changed_something(recorder, step)])


def _may_have_changed_something(recorder: Recorder, step: StepReport) -> bool:
    if step.rewound or step.status in GONE:
        return False
    if step.reversibility is Reversibility.TRUE_SIDE_EFFECT:
        return True
    if step.status is StepStatus.APPLIED:
        return bool(paths_of(step))
    if call := _open_call(recorder, step):
        return bool(recorder.calls.if_abandoned(call) or recorder.calls.reasons_if_abandoned(call))
    foreseen = foresee(recorder.project.root, recorder.site, [step.id]).get(step.id)
    return foreseen is None or any(foreseen)


def _open_call(recorder: Recorder, step: StepReport) -> OpenCall | None:
    return next((call for call in recorder.calls.open if call.step_id == step.id), None)


def _planned(recorder: Recorder, step: StepReport, foreseen: Foresight | None) -> StepOutcome:
    outcome = StepOutcome.of(step)
    if step.reversibility is Reversibility.TRUE_SIDE_EFFECT:
        outcome.not_undone = reasons_of(step)
    elif call := _open_call(recorder, step):
        pieces = recorder.calls.if_abandoned(call)
        outcome.restored = sorted({path for piece in pieces for path in piece.paths - piece.unsure})
        outcome.not_undone = recorder.calls.reasons_if_abandoned(call)
        if unsure := sorted({path for piece in pieces for path in piece.unsure}):
            outcome.not_undone.append(f"These may be someone else's changes, and would stay: {some_of(unsure)}.")
    elif foreseen is None:
        outcome.not_undone = [_UNKNOWN]
    else:
        outcome.restored, outcome.not_undone = list(foreseen.restores), list(foreseen.conflicts)
    return outcome


def _of_turn(turn: Turn, steps: list[StepOutcome], *, is_unfinished: bool = False) -> TurnOutcome:
    return TurnOutcome(
        run_id=turn.run_id,
        savepoint=turn.savepoint,
        prompt=turn.prompt,
        began_at=utc(turn.began_at).isoformat(),
        steps=steps,
        is_unfinished=is_unfinished,
    )
