"""A run's state: an immutable fold of its events.

Times named `*_at` are seconds on the steady clock of whoever folds, taken when the event reached it, unless noted.
Waits that protect a verdict are measured from those, so no wall clock can shorten them.

Each event copies several of these records, which msgspec does ten times as fast as a named tuple. They form no cycles,
so the garbage collector need not track them.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from msgspec import Struct

from rollback_processors.core.maps import EMPTY, Map
from rollback_processors.core.run import timing
from rollback_processors.core.run.bulk import Bulk
from rollback_processors.core.run.family import NO_FAMILY, Family
from rollback_processors.core.run.parts import NO_PARTS, Mark, Parts
from rollback_processors.core.run.phases import NEVER as NEVER
from rollback_processors.core.run.phases import Round, Watch
from rollback_schemas.envelope import Event
from rollback_schemas.events import CommandIssued, EventUnreadable, Intent, StepFinished, Terms
from rollback_schemas.records import replace as replace
from rollback_schemas.vocabulary import (
    CaseOutcome,
    CaseReason,
    CommandKind,
    Method,
    Reversibility,
    RunStatus,
    StepStatus,
)

AWAITING_VERDICT = frozenset({StepStatus.STARTED, StepStatus.APPLIED, StepStatus.IN_DOUBT, StepStatus.REVERSING})
ANSWERED = frozenset({StepStatus.COMPENSATED, StepStatus.WAIVED})


class Refused(Exception):
    """The event does not count in this state. It stays in the log and changes nothing."""


class Moment(NamedTuple):
    """The processor's clock. No deadline fires before `deadlines_from`, which gives others time after an outage."""

    now: float
    deadlines_from: float = 0.0
    wall_lead: float = 0.0
    """How far the wall clock is ahead of `now`."""

    @property
    def wall_time(self) -> float:
        return self.now + self.wall_lead


class OpenCommand(Struct, frozen=True, gc=False):
    id: str
    order: CommandIssued
    deadline: float
    format: int = 2
    """Of the event that issued it. An answer to an order of format 1 is folded as it was then."""
    worker: str | None = None
    outdated: bool = False
    """The action's own result came after this was issued, so its answer proves nothing."""
    passed_on_by: Event | None = None
    """The answer of a poller that could not see the resource's other steps."""

    @property
    def kind(self) -> str:
        """It says who may take the command now."""
        return self.order.kind if self.passed_on_by is None else CommandKind.LOOK


class CaseState(Struct, frozen=True, gc=False):
    """Its times are those written in the events, so that every reader shows the same ones."""

    reason: CaseReason
    detail: str
    opened_at: float
    due_at: float
    revision: int
    overdue: bool = False
    claimed_by: str | None = None
    comments: tuple[Event, ...] = ()
    outcome: CaseOutcome | None = None
    closed_at: float | None = None
    closed_by: str | None = None
    note: str | None = None
    is_being_retried: bool = False
    """From the retry to the step's next verdict."""
    failed_retries: int = 0
    reopened_by: str | None = None


class StepState(Struct, frozen=True, gc=False):
    intent: Intent
    reversibility: Reversibility
    method: Method
    status: StepStatus
    in_flight: bool
    trail: tuple[Event, ...]
    """The events that are evidence for its status, starting with its intent."""
    rank: int = 0
    """Its place in the run's order. That goes by number, unless concurrent steps took their turns in another."""
    place: int = 0
    """Among the run's marks."""
    rewind: int | None = None
    """The number of the rewind whose part it lies in."""
    finish: StepFinished | None = None
    finished_at: float = 0.0
    finish_time: float = 0.0
    """By its agent's clock."""
    wrote_at: float | None = None
    """When the latest call that may have written, the action or an undo, was known to have ended."""
    writes: int = 0
    """How often `wrote_at` has been set. Unlike that time, it is the same in every copy."""
    after: tuple[Any, ...] = ()
    """Snapshots that mean its change is there."""
    snapshot_due_at: float | None = None
    """For a second snapshot after the action. `NEVER` leaves that until the step's turn to be undone."""
    witnessed: bool = False
    changed_nothing: bool = False
    prior_checked: bool = False
    command: OpenCommand | None = None
    deadline_was_excused: bool = False
    round: Round = Round()
    calls: int = 0
    """Undo calls that were or may have been made, in all rounds."""
    undone_after_turn: int | None = None
    """The newest turn on its resource when its undo began."""
    agent_went_silent: bool = False
    undo_may_be_running: bool = False
    result_came_late: bool = False
    was_reopened: bool = False
    """While its case was closed, the older steps on its resource were free to be undone."""
    was_retried_by_a_person: bool = False
    """After a case that said that it could not be confirmed."""
    case: CaseState | None = None
    watch: Watch | None = None
    watch_was_ended_by_notice: bool = False
    prior_is_outdated: bool = False
    check_wanted: bool = False
    look_wanted: bool = False
    """An outside poller saw the change again, and could not know whether that was another step's doing."""
    gone_after_undo_of: str | None = None
    drift: str | None = None
    retractions: int = 0
    confirm_seconds: float | None = None
    """From the first command to the `reversed` verdict, by the processor's clock."""
    intent_is_lost: bool = False
    result_is_lost: bool = False
    """It did come, so the action is not still under way."""
    holes_accepted: int = 0
    """How many holes the run's record had when a person, having closed their case, asked for a retry."""

    def having_written(self, at: float | None) -> "StepState":
        return replace(self, wrote_at=at, writes=self.writes + 1)

    @property
    def number(self) -> int:
        return self.intent.step

    @property
    def attempt(self) -> int | None:
        return self.intent.attempt

    @property
    def terms(self) -> Terms:
        return self.intent.terms

    @property
    def site(self) -> str | None:
        """The only site whose workers can undo it: where its files live, or its large values."""
        intent = self.intent
        at_files = intent.site if self.reversibility is Reversibility.FILE_STATE else None
        return at_files or intent.kept_at or (self.finish.kept_at if self.finish else None)

    @property
    def in_doubt(self) -> bool:
        if self.finish is None:
            return self.status not in (StepStatus.DEFERRED, StepStatus.NOT_APPLIED)
        return self.finish.outcome not in (StepStatus.APPLIED, StepStatus.NOT_APPLIED)

    @property
    def needs_witness(self) -> bool:
        return not self.witnessed and not self.in_doubt and self.can_probe

    @property
    def can_probe(self) -> bool:
        return self.method in (Method.SNAPSHOT, Method.PROBE, Method.EXTERNAL)


class Agent(Struct, frozen=True, gc=False):
    """Who runs the run, and on what terms. Its times are by the agent's own clock."""

    app: str = ""
    owner: str = ""
    lease: float = 0.0
    started_at: float = 0.0
    timeout: float = NEVER
    paused_until: float = NEVER
    pause_key: str | None = None
    former_owners: tuple[str, ...] = ()
    """The handles that they gave out still hold."""
    labels: dict[str, str] | None = None
    """Its own, without those that it inherits."""
    traceparent: str | None = None
    is_open_ended: bool = False


class Hole(Struct, frozen=True, gc=False):
    """The stand-in for an event that cannot be read."""

    event: Event
    data: EventUnreadable


Numbers = Map[int, int]
"""Step numbers, each its own key. A `Map` shares structure with its earlier versions, so long runs stay cheap."""


class StepSets(Struct, frozen=True, gc=False):
    """Step numbers by what they need, so that no event has to scan a long run."""

    awaiting_verdict: Map[int, int] = EMPTY
    """By rank."""
    in_flight: Numbers = EMPTY
    cannot_undo: Numbers = EMPTY
    """True side effects that await their verdict."""
    active: Numbers = EMPTY
    """With an open command, a watch, a read to come or a verdict to retract."""
    open_cases: Numbers = EMPTY
    not_yet_overdue: Numbers = EMPTY
    blocked: Numbers = EMPTY
    answered: Numbers = EMPTY
    cannot_rewind: Numbers = EMPTY
    """Those of `cannot_undo` that lie in a rewound part."""
    cases_on_resources: Numbers = EMPTY
    busy: Numbers = EMPTY
    """Those of `active` that do more than wait for a watch's next read."""


class RunState(Struct, frozen=True, gc=False):
    id: str
    phase: RunStatus | None = None
    """Running, paused, completed, or rolling back for every failed run. `None` until the run has started."""
    agent: Agent = Agent()
    heard_at: float = 0.0
    failure: str | None = None
    failed_at: float = 0.0
    steps: Map[int, StepState] = EMPTY
    sets: StepSets = StepSets()
    next_reads: Map[tuple[float, int], int] = EMPTY
    """The numbers of the active steps that are not busy. A key has the read's time negated: the greatest is first."""
    parts: Parts = NO_PARTS
    family: Family = NO_FAMILY
    bulk: Bulk | None = None
    """Only in the record of a bulk rollback, which is folded like a run that never starts."""
    places: int = 0
    last_number: int = 0
    last_rank_on_a_resource: int = 0
    first_case_due: float = NEVER
    """No case is due before this wall time."""
    has_secrets: bool = False
    importing: bool = False
    holes: tuple[Hole, ...] = ()
    suspects: tuple[Hole, ...] = ()
    """Dead letters that a later event may show to be holes."""
    head_before_holes: str = ""
    head: str = ""
    """The id of the event that the next decision must follow."""
    refusal: str | None = None
    """Why the latest event did not count, if it did not."""
    touched: tuple[int, ...] = ()
    """The steps that the latest event changed."""

    @property
    def failed(self) -> bool:
        return self.phase is RunStatus.ROLLING_BACK

    @property
    def status(self) -> RunStatus | None:
        phase, sets, family = self.phase, self.sets, self.family
        if phase is RunStatus.COMPLETED and (self.parts.rewinds or family.children):
            if self.parts.lanes or family.rewinding:
                return RunStatus.ROLLING_BACK
            return RunStatus.NEEDS_HUMAN if sets.open_cases or family.troubled else phase
        if phase is not RunStatus.ROLLING_BACK or sets.awaiting_verdict or sets.in_flight or family.standing:
            return phase
        if sets.open_cases or family.troubled:
            return RunStatus.NEEDS_HUMAN
        return RunStatus.RESOLVED if sets.answered or family.resolved else RunStatus.ROLLED_BACK

    @property
    def undoes_all(self) -> bool:
        """A child that its parent has stopped has failed, but waits for its turn."""
        return self.phase is RunStatus.ROLLING_BACK and self.family.held_until is None

    @property
    def has_acted(self) -> bool:
        return bool(self.steps or self.family.children)

    def undoes(self, step: StepState) -> bool:
        return step.rewind is not None or self.undoes_all

    def undoes_together(self, step: StepState, number: int) -> bool:
        """Whether one order holds for `step` and the step with that number."""
        other = self.steps.get(number)
        return self.undoes_all or (other is not None and other.rewind is not None and other.rewind == step.rewind)

    def marked(self) -> tuple["RunState", Mark]:
        return replace(self, places=self.places + 1), Mark(self.places + 1, len(self.steps), self.last_number)

    def steps_after(self, mark: Mark) -> Iterator[StepState]:
        """Highest number first. Numbers follow the log's order but for concurrent steps, so this passes few others."""
        left, number = len(self.steps) - mark.steps_before, self.last_number
        while left:
            if (step := self.steps.get(number)) is not None and step.place > mark.place:
                left -= 1
                yield step
            number -= 1

    def step(self, number: int) -> StepState:
        try:
            return self.steps[number]
        except KeyError:
            raise Refused(f"the run has no step {number}") from None

    def with_step(self, step: StepState) -> "RunState":
        number, sets = step.intent.step, self.sets
        previous = self.steps.get(number)
        for name, joins in _moves(None if previous is None else _needs(previous), _needs(step)):
            numbers: Numbers = getattr(sets, name)
            key = step.rank if name == "awaiting_verdict" else number
            sets = replace(sets, **{name: numbers.set(key, number) if joins else numbers.delete(key)})
        run = self
        if previous is None:
            step = replace(step, place=self.places + 1)
            run = replace(self, places=step.place, last_number=max(number, self.last_number))
        elif step.place != previous.place:
            step = replace(step, place=previous.place)  # One that starts anew keeps it.
        if step.rewind is not None or (previous is not None and previous.rewind is not None):
            run = replace(run, parts=replace(run.parts, lanes=_lanes_after(run.parts, previous, step)))
        if step.watch is not None or (previous is not None and previous.watch is not None):
            left, joined = _next_read(previous), _next_read(step)
            reads = run.next_reads if left is None else run.next_reads.delete(left)
            run = replace(run, next_reads=reads if joined is None else reads.set(joined, number))
        return replace(run, steps=self.steps.set(number, step), sets=sets, touched=(*self.touched, number))


def _lanes_after(parts: Parts, before: StepState | None, step: StepState) -> Map[int, Numbers]:
    lanes = parts.lanes
    left = parts.lane_of(before.rewind) if before is not None and before.status in AWAITING_VERDICT else None
    joined = parts.lane_of(step.rewind) if step.status in AWAITING_VERDICT else None
    if left == joined:
        return lanes
    if before is not None and left is not None:
        lane = lanes[left].delete(before.rank)
        lanes = lanes.set(left, lane) if lane else lanes.delete(left)
    return lanes if joined is None else lanes.set(joined, lanes.get(joined, EMPTY).set(step.rank, step.number))


@cache
def _moves(before: tuple[bool, ...] | None, after: tuple[bool, ...]) -> list[tuple[str, bool]]:
    """The sets that a step joins or leaves when its needs change so."""
    memberships = zip(StepSets.__struct_fields__, before or [False] * len(after), after, strict=True)
    return [(name, belongs) for name, belonged, belongs in memberships if belongs != belonged]


def _needs(step: StepState) -> tuple[bool, ...]:
    """Which of the `StepSets` the step belongs in."""
    awaiting = step.status in AWAITING_VERDICT
    is_busy = _is_busy(step)
    cannot_undo = awaiting and step.method is Method.NONE
    has_case = not awaiting and step.status is StepStatus.NEEDS_HUMAN
    return (
        awaiting,
        step.in_flight,
        cannot_undo,
        is_busy or step.watch is not None,
        has_case,
        has_case and step.case is not None and not step.case.overdue,
        has_case and step.case is not None and step.case.reason is CaseReason.BLOCKED,
        step.status in ANSWERED,
        cannot_undo and step.rewind is not None,
        has_case and step.intent.resource is not None,
        is_busy,
    )


def _is_busy(step: StepState) -> bool:
    is_to_be_read = step.check_wanted or step.look_wanted or step.snapshot_due_at not in (None, NEVER)
    return is_to_be_read or step.command is not None or step.drift is not None


def _next_read(step: StepState | None) -> tuple[float, int] | None:
    if step is None or step.watch is None or _is_busy(step):
        return None
    return -timing.next_read_of(step.watch, step), step.number
