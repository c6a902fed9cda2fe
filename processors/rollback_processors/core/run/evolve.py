"""Fold one event into a run's state."""

from collections.abc import Callable
from typing import Any

from rollback_processors.core.run import (
    fold_bulk,
    fold_cases,
    fold_commands,
    fold_family,
    fold_holes,
    fold_parts,
    fold_runs,
    fold_steps,
)
from rollback_processors.core.run.state import Hole, Refused, RunState, replace
from rollback_schemas import events
from rollback_schemas.envelope import Event

_Fold = Callable[[RunState, Any, Event, float], RunState]

_FOLDS: dict[type, _Fold] = {
    events.RunStarted: fold_runs.started,
    events.RunRenewed: fold_runs.renewed,
    events.RunPaused: fold_runs.paused,
    events.RunResumed: fold_runs.resumed,
    events.RunCompleted: fold_runs.completed,
    events.RunFailed: fold_runs.failed,
    events.RunExpired: fold_runs.expired,
    events.RollbackRequested: fold_runs.rollback_requested,
    events.AttemptStarted: fold_parts.attempt_started,
    events.SavepointSet: fold_parts.savepoint_set,
    events.RewindStarted: fold_parts.rewind_started,
    events.RewindRequested: fold_parts.rewind_requested,
    events.ChildJoined: fold_family.child_joined,
    events.ChildReported: fold_family.child_reported,
    events.ChildRecalled: fold_family.child_recalled,
    events.ChildGivenUp: fold_family.child_given_up,
    events.ParentNotified: fold_family.parent_notified,
    events.RunRecalled: fold_family.run_recalled,
    events.RunNested: fold_family.run_nested,
    events.StepDeferred: fold_steps.deferred,
    events.StepStarted: fold_steps.started,
    events.StepFinished: fold_steps.finished,
    events.StepAbandoned: fold_steps.abandoned,
    events.ResourceReused: fold_steps.resource_reused,
    events.CheckRequested: fold_steps.check_requested,
    events.Verdict: fold_steps.judged,
    events.CommandIssued: fold_commands.issued,
    events.CommandClaimed: fold_commands.claimed,
    events.CommandExpired: fold_commands.expired,
    events.UndoReported: fold_commands.undo_reported,
    events.Confirmation: fold_commands.confirmed,
    events.UndoResumed: fold_commands.resumed,
    events.CaseClaimed: fold_cases.claimed,
    events.CaseReleased: fold_cases.released,
    events.CaseCommented: fold_cases.commented,
    events.CaseResolved: fold_cases.resolved,
    events.CaseRetried: fold_cases.retried,
    events.CaseReopened: fold_cases.reopened,
    events.CaseOverdue: fold_cases.overdue,
    events.HandlerAppeared: fold_cases.handler_appeared,
    events.StepUnblocked: fold_cases.unblocked,
    events.BulkListed: fold_bulk.listed,
    events.BulkRequested: fold_bulk.requested,
    events.BulkAdvanced: fold_bulk.advanced,
}
_NEED_NO_RUN = (events.RunStarted, events.BulkListed, events.BulkRequested, events.BulkAdvanced)
_DECISIONS: frozenset[type] = frozenset(events.DECISIONS)


def evolve(run: RunState, event: Event, arrived_at: float) -> RunState:
    """Return the state after `event`. Its `refusal` says why the event did not count, if it did not."""
    if type(event.data) is events.EventUnreadable:
        run = fold_holes.met(run, Hole(event, event.data), arrived_at)
    else:
        run = _after_readable(run, event, arrived_at)
    # A step can be touched both to bridge a hole and by the event.
    return replace(run, touched=tuple(dict.fromkeys(run.touched))) if run.holes else run


def _after_readable(run: RunState, event: Event, arrived_at: float) -> RunState:
    kind = type(event.data)
    if kind is events.ImportStarted or kind is events.ImportFinished:
        # These leave `head` alone, so that the imported decisions still follow their causes.
        return replace(run, importing=kind is events.ImportStarted, refusal=None, touched=tuple(sorted(run.steps)))
    is_decision = kind in _DECISIONS or (kind not in _FOLDS and event.causationid is not None)
    if is_decision and event.causationid != run.head and not fold_holes.follows_a_hole(run, event):
        return replace(run, refusal="another event came before this decision", touched=())

    # Refused and unknown events move `head` too, so that every version agrees on which decisions count.
    run = replace(run, head=event.id, refusal=None, touched=())
    fold = _FOLDS.get(kind)
    if fold is None:
        return replace(run, refusal=f"this version does not know the event type {event.type}")
    if run.holes or run.suspects:
        run = fold_holes.bridged(run, event, arrived_at)
    if run.phase is None and kind not in _NEED_NO_RUN:
        return replace(run, refusal="the run has not started")
    try:
        return fold(run, event.data, event, arrived_at)
    except Refused as refusal:
        return replace(run, refusal=str(refusal))
