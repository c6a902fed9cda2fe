"""Say what is due for a run (rules 3, 4, 8 and 9).

Decisions follow from the state alone, not from the event that led to it. So a processor that has crashed, taken over
or rebuilt just asks again, and nothing that is already in the log is decided twice.
"""

from collections.abc import Callable, Iterator
from hashlib import blake2b
from typing import NamedTuple

from rollback_processors.core import timing
from rollback_processors.core.evolve import evolve
from rollback_processors.core.state import AWAITING_VERDICT, NEVER, Moment, RunState, StepState
from rollback_processors.core.undoing import Next, hand_over, next_for_undo, verdict_from_prior_state
from rollback_schemas import events
from rollback_schemas.base import Payload
from rollback_schemas.envelope import Event, wrap
from rollback_schemas.vocabulary import CaseReason, CommandKind, Method, Purpose, RunStatus

SOURCE = "rollback-ledger/processor"

_Rule = Callable[[RunState, Moment], Iterator[Next]]


class BrokenInvariant(Exception):
    """A bug in the rules. Nothing is decided for the run."""


class Plan(NamedTuple):
    decisions: tuple[Event, ...]
    states: tuple[RunState, ...]
    """The state after each decision, if nothing else reaches the log first."""
    wake_at: float
    """When to ask again once the decisions are in the log, or `NEVER`."""


def decide(run: RunState, moment: Moment) -> Plan:
    decisions: list[Event] = []
    states: list[RunState] = []
    while True:
        wake_at, decided = NEVER, len(decisions)
        for due in _agenda(run, moment):
            if isinstance(due, float | int):
                wake_at = min(wake_at, due)
                continue
            event = _as_event(run, due, moment.now)
            run = evolve(run, event, moment.now)
            if run.refusal is not None:
                raise BrokenInvariant(f"Run {run.id} refused the decision {due!r}: {run.refusal}.")
            decisions.append(event)
            states.append(run)
        if len(decisions) == decided:
            return Plan(tuple(decisions), tuple(states), wake_at)


def _agenda(run: RunState, moment: Moment) -> Iterator[Next]:
    """Yield times to wake, and then the decisions of the first rule that has any. Those do not depend on each other."""
    if run.phase is None or run.importing:
        return
    sets = run.sets
    rules: tuple[tuple[object, _Rule], ...] = (
        (
            (sets.cannot_undo, _true_side_effects),
            (sets.in_flight, _steps_in_flight),
            (sets.active, _active_steps),
            (sets.awaiting_verdict, _newest_step),
            (sets.blocked, _blocked_cases),
            (sets.not_yet_overdue, _case_deadlines),
        )
        if run.failed
        else ((run.phase is not RunStatus.COMPLETED, _run_deadlines), (sets.active, _active_steps))
    )
    for applies, rule in rules:
        if not applies:
            continue
        decided = False
        for due in rule(run, moment):
            decided = decided or not isinstance(due, float | int)
            yield due
        if decided:
            return


def _run_deadlines(run: RunState, moment: Moment) -> Iterator[Next]:
    agent = run.agent
    if run.phase is RunStatus.PAUSED:
        silence = (agent.paused_until, "pause")
    else:
        silence = (max(run.heard_at + agent.lease, moment.deadlines_from), "lease")
    deadline, name = min(silence, (agent.started_at + agent.timeout, "timeout"))
    yield events.RunExpired(deadline=name) if moment.now >= deadline else deadline


def _true_side_effects(run: RunState, moment: Moment) -> Iterator[Next]:
    """Their cases open at once: a parcel cannot wait for a policy to propagate."""
    for number in sorted(run.sets.cannot_undo, reverse=True):
        step = run.steps[number]
        happened = "It may have happened" if step.in_doubt else "It happened"
        yield hand_over(step, CaseReason.IRREVERSIBLE, f"{happened}, and no call can undo it.")


def _steps_in_flight(run: RunState, moment: Moment) -> Iterator[Next]:
    """Wait for a result while the agent lives, for up to the step's timeout or the lease, whichever is longer."""
    for number in sorted(run.sets.in_flight, reverse=True):
        patience = max(run.steps[number].terms.timeout, run.agent.lease)
        lapses_at = run.heard_at + run.agent.lease
        deadline = max(min(run.failed_at + patience, lapses_at), moment.deadlines_from)
        yield events.StepAbandoned(step=number, silent=moment.now >= lapses_at) if moment.now >= deadline else deadline


def _active_steps(run: RunState, moment: Moment) -> Iterator[Next]:
    for number in sorted(run.sets.active, reverse=True):
        step = run.steps[number]
        if step.drifted:
            yield hand_over(step, CaseReason.DRIFTED, "It was confirmed as gone, but a later read shows it is back.")
        elif step.command is not None:
            deadline = max(step.command.deadline, moment.deadlines_from)
            excused = step.command.deadline < moment.deadlines_from and not step.progress.excused
            yield events.CommandExpired(step=number, excused=excused) if moment.now >= deadline else deadline
        elif step.check_wanted:
            if not (run.failed and step.status in AWAITING_VERDICT):
                yield _probe(step, Purpose.CHECK)
        elif step.watch_until is not None:
            yield _watch(step, step.watch_until, moment.now)


def _watch(step: StepState, until: float, now: float) -> Next:
    progress = step.progress
    interval = timing.poll_interval(step.terms, progress.answers, timing.watch_window(step))
    due = min(max((progress.answered_at or 0.0) + interval, progress.not_before), until)
    return _probe(step, Purpose.WATCH, final=now >= until) if now >= due else due


def _probe(step: StepState, purpose: Purpose, final: bool = False) -> events.CommandIssued:
    within = timing.probe_deadline(step.terms)
    return events.CommandIssued(step=step.number, kind=CommandKind.PROBE, purpose=purpose, within=within, final=final)


def _blocked_cases(run: RunState, moment: Moment) -> Iterator[Next]:
    held: set[str | None] = set()
    for number in sorted([*run.sets.awaiting_verdict, *run.sets.open_cases, *run.sets.answered], reverse=True):
        step = run.steps[number]
        unclaimed = number in run.sets.blocked and step.case is not None and step.case.claimed_by is None
        if unclaimed and step.intent.resource not in held:
            yield events.StepUnblocked(step=number)
        held.add(step.intent.resource)


def _newest_step(run: RunState, moment: Moment) -> Iterator[Next]:
    """Undo one step at a time, newest first."""
    sets = run.sets
    if sets.in_flight:
        return
    step = run.steps[max(sets.awaiting_verdict)]
    # An older step's undo can be under way when a newer step is retried.
    commands = (run.steps[number].command for number in sets.active)
    if step.command is not None or any(c is not None and c.order.kind == CommandKind.UNDO for c in commands):
        return
    if step.method is Method.NONE:
        raise BrokenInvariant(f"Step {step.number} of run {run.id} has no undo, but no case either.")
    if step.progress.began_at is None:
        verdict = verdict_from_prior_state(step) or _blocked_verdict(run, step)
        if verdict is not None:
            yield verdict
            return
    yield next_for_undo(step, moment.now)


def _blocked_verdict(run: RunState, step: StepState) -> events.Verdict | None:
    resource = step.intent.resource
    if resource is None:
        return None
    blockers = [n for n in run.sets.open_cases if n > step.number and run.steps[n].intent.resource == resource]
    if not blockers:
        return None
    detail = f"Step {min(blockers)} changed the same resource later, and has not been undone."
    return hand_over(step, CaseReason.BLOCKED, detail)


def _case_deadlines(run: RunState, moment: Moment) -> Iterator[Next]:
    if moment.now < run.first_case_due:
        yield run.first_case_due
        return
    for number in sorted(run.sets.not_yet_overdue):
        case = run.steps[number].case
        if case is not None:
            yield events.CaseOverdue(step=number) if moment.now >= case.due_at else case.due_at


def _as_event(run: RunState, decision: Payload, now: float) -> Event:
    cause = f"{run.id}\n{run.head}\n{decision.TYPE}\n{now!r}"
    event_id = blake2b(cause.encode(), digest_size=12).hexdigest()
    return wrap(decision, id=event_id, source=SOURCE, run_id=run.id, time=now, cause=run.head)
