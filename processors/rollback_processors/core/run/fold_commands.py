"""How commands are issued, claimed, answered and given up on (rules 7 and 8)."""

from rollback_processors.core.run import evidence, fold_answers, fold_watches
from rollback_processors.core.run.fold_cases import revise
from rollback_processors.core.run.fold_steps import withdrawn
from rollback_processors.core.run.phases import Held, Round, Starting, WaitingForTurn
from rollback_processors.core.run.state import NEVER, OpenCommand, Refused, RunState, StepState, replace
from rollback_schemas import events
from rollback_schemas.envelope import Event
from rollback_schemas.events.workers import Answer
from rollback_schemas.vocabulary import CommandKind, Obstacle, Purpose, Reversibility, StepStatus, UndoOutcome, known


def issued(run: RunState, data: events.CommandIssued, event: Event, at: float) -> RunState:
    step = run.step(data.step)
    command = OpenCommand(event.id, data, at + data.within, event.schemaversion)
    if data.purpose != Purpose.ROLLBACK:
        check_wanted = step.check_wanted and data.purpose == Purpose.SNAPSHOT
        return run.with_step(replace(step, command=command, check_wanted=check_wanted, look_wanted=False))
    round = _no_longer_waiting(step.round)
    if round.deadline == NEVER:
        first_command_time = round.first_command_time or event.time.timestamp()
        round = replace(round, first_command_time=first_command_time, deadline=at + step.terms.confirm_within)
    return run.with_step(replace(step, command=command, status=StepStatus.REVERSING, round=round))


def claimed(run: RunState, data: events.CommandClaimed, event: Event, at: float) -> RunState:
    step, command = _answered(run, data, CommandKind.UNDO)
    if command.worker not in (None, data.worker):
        raise Refused("another worker holds the command")
    command = replace(command, worker=data.worker, deadline=at + data.lease)
    return run.with_step(replace(step, command=command, witnessed=step.witnessed or data.witnessed))


def undo_reported(run: RunState, data: events.UndoReported, event: Event, at: float) -> RunState:
    step, command = _answered(run, data, CommandKind.UNDO, Purpose.ROLLBACK)
    outcome = known(UndoOutcome, data.outcome, UndoOutcome.TIMED_OUT)
    is_evidence = outcome not in (UndoOutcome.HELD, UndoOutcome.POSTPONED)
    step = replace(
        step,
        command=None,
        trail=(*step.trail, event) if is_evidence else step.trail,
        deadline_was_excused=False,
        undo_may_be_running=step.undo_may_be_running or _may_still_land(step, command, data, outcome),
    )
    if command.outdated:
        return run.with_step(_after_outdated(step, at))
    return run.with_step(fold_answers.after_report(step, command, data, outcome, at))


def confirmed(run: RunState, data: events.Confirmation, event: Event, at: float) -> RunState:
    step, command = _answered(run, data, CommandKind.PROBE, Purpose.WATCH)
    if data.obstacle == Obstacle.NO_COPY and command.order.purpose != Purpose.ROLLBACK:
        if command.kind == CommandKind.LOOK:
            raise Refused("the command is for a worker")
        return run.with_step(replace(step, command=replace(command, passed_on_by=event)))
    is_evidence = data.obstacle is None or command.order.purpose == Purpose.CHECK
    trail = (*step.trail, event) if is_evidence else step.trail
    step = _after_probe(replace(step, command=None, trail=trail, deadline_was_excused=False), command, data, event, at)
    if command.order.purpose == Purpose.CHECK:
        step = revise(step)  # What was observed is part of the step's case.
    return run.with_step(step)


def expired(run: RunState, data: events.CommandExpired, event: Event, at: float) -> RunState:
    step = run.step(data.step)
    command = step.command
    if command is None:
        raise Refused("the step has no open command")
    order = command.order
    step = replace(step, command=None, trail=(*step.trail, event), deadline_was_excused=data.excused)
    if command.worker is not None:
        # The worker went silent. Its call may have happened, or may yet.
        step = replace(step, undo_may_be_running=True, deadline_was_excused=False)
        step = _after_outdated(step, at) if command.outdated else fold_answers.after_lost_worker(step, at)
    elif data.excused:
        look_wanted = order.kind == CommandKind.LOOK and order.purpose == Purpose.WATCH
        step = replace(step, check_wanted=step.check_wanted or order.purpose == Purpose.CHECK, look_wanted=look_wanted)
    else:
        step = _after_probe(step, command, None, event, at)
    return run.with_step(step)


def resumed(run: RunState, data: events.UndoResumed, event: Event, at: float) -> RunState:
    step = run.step(data.step)
    if step.status is not StepStatus.REVERSING or not isinstance(step.round.phase, WaitingForTurn | Held):
        raise Refused("the undo is not waiting")
    return run.with_step(replace(step, round=_no_longer_waiting(step.round)))


def _no_longer_waiting(round: Round) -> Round:
    match round.phase:
        case WaitingForTurn():
            return replace(round, phase=Starting())
        case Held(interrupted=phase):
            return replace(round, phase=phase)
    return round


def _answered(
    run: RunState, answer: Answer | events.Confirmation, kind: CommandKind, look_for: Purpose | None = None
) -> tuple[StepState, OpenCommand]:
    step = run.step(answer.step)
    if (command := step.command) is not None and command.id == answer.command:
        order = command.order
        if order.kind == kind or (order.kind == CommandKind.LOOK and order.purpose == look_for):
            return step, command
    raise Refused(f"it answers no open {kind} command: that was answered, has expired or was never issued")


def _may_still_land(step: StepState, command: OpenCommand, report: events.UndoReported, outcome: UndoOutcome) -> bool:
    """A request that ended in an error may be on its way yet, unless the system answered it with a time to wait."""
    is_request = step.reversibility is Reversibility.STATEFUL_EXTERNAL and command.format > 1
    unanswered = outcome is UndoOutcome.RAISED and report.retry_after is None
    return outcome is UndoOutcome.TIMED_OUT or (is_request and unanswered)


def _after_outdated(step: StepState, at: float) -> StepState:
    was_refused = step.finish is not None and step.finish.outcome == StepStatus.NOT_APPLIED
    step = step.having_written(at)
    return withdrawn(step, at) if was_refused else step


def _after_probe(
    step: StepState, command: OpenCommand, answer: events.Confirmation | None, event: Event, at: float
) -> StepState:
    """With no answer, nobody took the command."""
    match command.order.purpose:
        case Purpose.ROLLBACK:
            return fold_answers.after_confirmation(step, command.order, answer, at)
        case Purpose.SNAPSHOT:
            return evidence.after_snapshot(step, command.order, answer, event, at)
    return fold_watches.after_read(step, command, answer, at)
