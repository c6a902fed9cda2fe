"""Say what is due for a run (rules 3, 4, 8 and 9).

Decisions follow from the state alone, not from the event that led to it. So a processor that has crashed, taken over
or rebuilt just asks again, and nothing that is already in the log is decided twice.
"""

from collections.abc import Callable, Iterator
from hashlib import blake2b

from msgspec import Struct

from rollback_processors.core.run import fold_bulk, kin, order
from rollback_processors.core.run.evolve import evolve
from rollback_processors.core.run.state import AWAITING_VERDICT, NEVER, Moment, RunState, StepState
from rollback_processors.core.run.undoing import (
    Next,
    hand_over,
    next_for_undo,
    read_command,
    verdict_from_part,
    verdict_from_record,
)
from rollback_schemas import events
from rollback_schemas.envelope import Event, wrap
from rollback_schemas.records import Payload
from rollback_schemas.vocabulary import CaseReason, CommandKind, Method, Purpose, RunStatus

SOURCE = "rollback-ledger/processor"

_TIME = (float, int)
_Rule = Callable[[RunState, Moment], Iterator[Next]]


class BrokenInvariant(Exception):
    """A bug in the rules. Nothing is decided for the run."""


class Plan(Struct, frozen=True, gc=False):
    decisions: tuple[Event, ...]
    states: tuple[RunState, ...]
    """The state after each decision, if nothing else reaches the log first."""
    wake_at: float
    """When to ask again once the decisions are in the log, or `NEVER`."""


def decide(run: RunState, moment: Moment) -> Plan:
    if run.phase is RunStatus.RUNNING and not (
        run.sets.active or run.importing or run.holes or run.parts.rewinds or run.family.parent
    ):
        deadline, _ = _run_deadline(run, moment)
        if moment.now < deadline:
            return Plan((), (), deadline)  # The commonest case by far.
    decisions: list[Event] = []
    states: list[RunState] = []
    while True:
        wake_at, decided = NEVER, len(decisions)
        for due in _agenda(run, moment):
            if isinstance(due, _TIME):
                wake_at = min(wake_at, due)
                continue
            event = _as_event(run, due, moment)
            run = evolve(run, event, moment.now)
            if run.refusal is not None:
                raise BrokenInvariant(f"Run {run.id} refused the decision {due!r}: {run.refusal}.")
            decisions.append(event)
            states.append(run)
        if len(decisions) == decided:
            return Plan(tuple(decisions), tuple(states), wake_at)


def _agenda(run: RunState, moment: Moment) -> Iterator[Next]:
    """Yield times to wake, and then the decisions of the first rule that has any. Those do not depend on each other."""
    if run.bulk is not None and not run.importing:
        yield from fold_bulk.next_list(run, moment)
    if run.phase is None or run.importing:
        return
    for rule in _rules_that_apply(run):
        decided = False
        for due in rule(run, moment):
            decided = decided or not isinstance(due, _TIME)
            yield due
        if decided:
            return


def _rules_that_apply(run: RunState) -> Iterator[_Rule]:
    """The most urgent first."""
    sets, family, failed = run.sets, run.family, run.failed
    if not failed and run.phase is not RunStatus.COMPLETED:
        yield _run_deadlines
    if sets.in_flight and not failed and run.phase is not RunStatus.RUNNING:
        yield _steps_left_in_flight
    if run.holes:
        yield _steps_beside_holes
    if sets.cannot_undo if failed else sets.cannot_rewind:
        yield _true_side_effects
    if sets.in_flight:
        yield _steps_in_flight
    if sets.active:
        yield _active_steps
    if family.held_until is not None:
        yield kin.end_of_hold
    if family.standing if failed else family.rewinding:
        yield kin.children_to_recall
    if sets.awaiting_verdict:
        yield _steps_to_undo
    if sets.blocked:
        yield _blocked_cases
    if sets.not_yet_overdue:
        yield _case_deadlines
    if family.parent is not None:
        yield kin.notice_for_parent


def _run_deadlines(run: RunState, moment: Moment) -> Iterator[Next]:
    deadline, name = _run_deadline(run, moment)
    yield events.RunExpired(deadline=name) if moment.now >= deadline else deadline


def _run_deadline(run: RunState, moment: Moment) -> tuple[float, str]:
    agent = run.agent
    if run.phase is RunStatus.PAUSED or agent.is_open_ended:
        silence = (agent.paused_until - moment.wall_lead, "pause")
    else:
        silence = (max(run.heard_at + agent.lease, moment.deadlines_from), "lease")
    return min(silence, (agent.started_at + agent.timeout - moment.wall_lead, "timeout"))


def _steps_beside_holes(run: RunState, moment: Moment) -> Iterator[Next]:
    """What the lost event said may bear on any step, so none is undone or confirmed until a person says so."""
    for step in order.newest_first(run, order.yet_to_undo(run)):
        is_being_undone = step.command is not None and step.command.worker is not None
        if step.intent_is_lost:
            yield hand_over(step, CaseReason.UNREADABLE, "Its record cannot be read, so it cannot be undone.")
        elif is_held_by_a_hole(run, step) and not (step.in_flight or is_being_undone):
            detail = "Part of the run's record cannot be read, so this step is not known to be undone."
            yield hand_over(step, CaseReason.UNREADABLE, detail)


def is_held_by_a_hole(run: RunState, step: StepState) -> bool:
    return step.holes_accepted < len(run.holes) and step.method is not Method.NONE


def _true_side_effects(run: RunState, moment: Moment) -> Iterator[Next]:
    """Their cases open at once: a parcel cannot wait for a policy to propagate."""
    for number in sorted(run.sets.cannot_undo if run.failed else run.sets.cannot_rewind, reverse=True):
        step = run.steps[number]
        happened = "It may have happened" if step.in_doubt else "It happened"
        yield hand_over(step, CaseReason.IRREVERSIBLE, f"{happened}, and no call can undo it.")


def _steps_in_flight(run: RunState, moment: Moment) -> Iterator[Next]:
    """Wait for a result while the agent lives, for up to the step's timeout or the lease, whichever is longer."""
    for number in sorted(run.sets.in_flight, reverse=True):
        step = run.steps[number]
        if step.rewind is None and not run.failed:
            continue
        since = run.failed_at if step.rewind is None else run.parts.rewinds[step.rewind].began_at
        patience = max(step.terms.timeout, run.agent.lease)
        lapses_at = run.heard_at + run.agent.lease
        deadline = max(min(since + patience, lapses_at), moment.deadlines_from)
        yield events.StepAbandoned(step=number, silent=moment.now >= lapses_at) if moment.now >= deadline else deadline


def _steps_left_in_flight(run: RunState, moment: Moment) -> Iterator[Next]:
    """An action can outlast its run's block. If its agent then dies, it must not hold its resource for ever."""
    deadline = max(run.heard_at + run.agent.lease, moment.deadlines_from)
    for number in sorted(run.sets.in_flight, reverse=True):
        if run.steps[number].intent.resource is not None:
            yield events.StepAbandoned(step=number, silent=True) if moment.now >= deadline else deadline


def _active_steps(run: RunState, moment: Moment) -> Iterator[Next]:
    numbers, reads = list(run.sets.busy), run.next_reads
    while reads:
        first = reads.greatest()
        if moment.now < -first[0]:
            yield -first[0]
            break
        numbers.append(reads[first])
        reads = reads.delete(first)
    for number in sorted(numbers, reverse=True):
        step = run.steps[number]
        if step.drift is not None:
            yield hand_over(step, CaseReason.DRIFTED, step.drift)
        elif step.command is not None:
            deadline = max(step.command.deadline, moment.deadlines_from)
            excused = step.command.deadline < moment.deadlines_from and not step.deadline_was_excused
            yield events.CommandExpired(step=number, excused=excused) if moment.now >= deadline else deadline
        elif step.look_wanted:
            yield read_command(step, Purpose.WATCH, CommandKind.LOOK)
        elif (due := step.snapshot_due_at) is not None and due < NEVER:
            yield read_command(step, Purpose.SNAPSHOT) if moment.now >= due else due
        elif step.check_wanted:
            if not (run.undoes(step) and step.status in AWAITING_VERDICT):
                yield read_command(step, Purpose.CHECK)
        elif step.watch is not None:
            yield read_command(step, Purpose.WATCH, final=moment.now >= step.watch.until)


def _blocked_cases(run: RunState, moment: Moment) -> Iterator[Next]:
    sets = run.sets
    held: set[str | None] = set()
    for step in order.newest_first(run, [*order.yet_to_undo(run), *sets.open_cases, *sets.answered]):
        number = step.number
        unclaimed = number in run.sets.blocked and step.case is not None and step.case.claimed_by is None
        if unclaimed and step.intent.resource not in held:
            yield events.StepUnblocked(step=number)
        held.add(step.intent.resource)


def _steps_to_undo(run: RunState, moment: Moment) -> Iterator[Next]:
    for step in order.ready_to_undo(run):
        if step.method is Method.NONE:
            raise BrokenInvariant(f"Step {step.number} of run {run.id} has no undo, but no case either.")
        if step.snapshot_due_at is None:
            verdict = verdict_from_record(step) or verdict_from_part(run, step) or _blocked_verdict(run, step)
            yield verdict or next_for_undo(step, moment.now)
        elif step.snapshot_due_at == NEVER:
            yield read_command(step, Purpose.SNAPSHOT, final=True)


def _blocked_verdict(run: RunState, step: StepState) -> events.Verdict | None:
    blocker = order.blocker_of(run, step)
    if blocker is None:
        return None
    detail = f"Step {blocker.number} changed the same resource later, and has not been undone."
    return hand_over(step, CaseReason.BLOCKED, detail)


def _case_deadlines(run: RunState, moment: Moment) -> Iterator[Next]:
    first_due = run.first_case_due - moment.wall_lead
    if moment.now < first_due:
        yield first_due
        return
    for number in sorted(run.sets.not_yet_overdue):
        case = run.steps[number].case
        if case is not None:
            due = case.due_at - moment.wall_lead
            yield events.CaseOverdue(step=number) if moment.now >= due else due


def _as_event(run: RunState, decision: Payload, moment: Moment) -> Event:
    cause = f"{run.id}\n{run.head}\n{decision.TYPE}\n{moment.now!r}"
    event_id = blake2b(cause.encode(), digest_size=12).hexdigest()
    return wrap(decision, id=event_id, source=SOURCE, run_id=run.id, time=moment.wall_time, cause=run.head)
