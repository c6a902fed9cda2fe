"""Puts questions about a resource to its policy, with the facts from a store."""

from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import NamedTuple

from rollback_processors.core import RunState, StepState
from rollback_processors.core.resource import holding, priors, turns, watches
from rollback_processors.core.resource.uses import Stage, Use, use_of
from rollback_processors.core.run.phases import WaitingForTurn
from rollback_processors.engine import Engine
from rollback_processors.store import Queries
from rollback_processors.views import command_of
from rollback_schemas.commands import Command
from rollback_schemas.envelope import Event, wrap
from rollback_schemas.events import UndoResumed
from rollback_schemas.resources import Admission, Approach, Entrant, Prior, PriorRead, Write
from rollback_schemas.vocabulary import Obstacle, Seen, UndoOutcome

_SOURCE = "rollback-ledger/resources"
_REMEMBERED_WRITES = 256
_SURELY_SETTLED_SECONDS = 86_400.0
"""A new copy of the log takes all history for just arrived. No wall clock is trusted to be closer than this."""


class UndoClearance(NamedTuple):
    """With no `outcome`, the undo may go ahead."""

    last_turn: int
    outcome: UndoOutcome | None = None
    reason: str | None = None
    near_secrets: bool = False
    """The step in the way may have written a secret."""


class Sight(NamedTuple):
    """What a read of the resource can say about one step."""

    obstacle: Obstacle | None = None
    reason: str | None = None
    history: frozenset[Use] = frozenset()
    after_undo_of: str | None = None
    undone_since: tuple[Command, ...] = ()
    """For reading with: the oldest and the newest of the older steps that have been reversed since."""


class Resources:
    """Safe from any thread. Its answers are exact for all that the store has caught up with."""

    def __init__(self, queries: Queries, engine: Engine) -> None:
        self._queries = queries
        self._engine = engine
        self._writes: dict[Use, tuple[float, Write]] = {}

    def approach(self, entrant: Entrant) -> Approach:
        uses = self._queries.uses(entrant.resource, entrant.run_id)
        approach = holding.approach(entrant, uses)
        if approach.blocker is not None or not uses:
            return approach
        clock = self._engine.clock
        long_ago = clock.machine.now() - entrant.settle - _SURELY_SETTLED_SECONDS
        writes = self._writes_of(holding.recent_writers(entrant, uses, clock.now()))
        return approach._replace(recent_writes=tuple(write for time, write in writes if time > long_ago))

    def prior(self, read: PriorRead, approached: Approach) -> Prior:
        return priors.prior_from_record(read, approached.recent_writes)

    def admit(self, entrant: Entrant, approached: Approach) -> Admission:
        return holding.admit(entrant, approached, self._queries.uses(entrant.resource, entrant.run_id))

    def clearance(self, command: Command) -> UndoClearance:
        return self._clearance(*self._commanded(command))

    def sight(self, command: Command) -> Sight:
        run, step = self._commanded(command)
        resource, ours = step.intent.resource or "", use_of(run, step)
        uses = self._uses_around(resource, ours)
        if found := watches.obstacle_to_reading(ours, uses):
            return Sight(*found)
        history = frozenset(use for use in uses if use[:2] != ours[:2] and use.wrote_at is not None)
        if step.snapshot_due_at is not None:
            newer = watches.newer_step_undone(ours, uses)
            return Sight(history=history, after_undo_of=None if newer is None else newer.id)
        older = self._queries.undone_since(resource, ours)
        if not older:
            return Sight(history=history)
        explains = any(turns.may_be_opposites(self._step(use)[1], step) for use in _ends(older))
        reversed_since = [use for use in older if use.stage == Stage.REVERSED]
        ends = map(self._step, _ends(reversed_since))
        reads = tuple(command_of(other, its, step.command) for other, its in ends if step.command is not None)
        return Sight(history=history, after_undo_of=older[0].id if explains else None, undone_since=reads)

    def turns_that_have_come(self, resources: Iterable[str]) -> Iterator[Event]:
        """The events that wake undos. Whoever notices a turn writes the same one, so it counts once."""
        for resource in resources:
            if (use := self._queries.next_in_line(resource)) is None:
                continue
            run, step = self._step(use)
            phase = step.round.phase
            if not isinstance(phase, WaitingForTurn) or run.importing:
                continue
            if self._clearance(run, step).outcome is not UndoOutcome.POSTPONED:
                time = self._engine.clock.machine.now()
                yield wrap(UndoResumed(step=use.number), id=phase.command_id, source=_SOURCE, run_id=run.id, time=time)

    def _clearance(self, run: RunState, step: StepState) -> UndoClearance:
        resource, ours = step.intent.resource or "", use_of(run, step)
        uses = self._uses_around(resource, ours)
        last_turn = turns.last_turn(ours, uses)
        if not step.prior_checked and (doubt := self._doubt_about_prior(run, step, ours)):
            return UndoClearance(last_turn, UndoOutcome.PRIOR_DOUBTED, doubt)
        if step.can_probe and step.intent.prior == Seen.APPLIED:
            return UndoClearance(last_turn)  # There is nothing to undo.
        is_reopened = step.case is not None or step.result_came_late
        older = self._queries.undone_since(resource, ours) if is_reopened else []
        found = turns.obstruction(ours, step, uses, [self._step(use)[1] for use in _ends(older)])
        if found is None:
            return UndoClearance(last_turn)
        near_secrets = found.outcome is UndoOutcome.CONFLICT and self._step(found.by)[0].has_secrets
        return UndoClearance(last_turn, found.outcome, found.reason, near_secrets)

    def _doubt_about_prior(self, run: RunState, step: StepState, ours: Use) -> str | None:
        """For an agent that did not ask before it acted. Only the agents' own clocks can now tell what was recent."""
        if step.intent.prior is None:
            return None
        began = step.trail[0].time.timestamp()
        uses = self._queries.uses_up_to(step.intent.resource or "", ours.turn)
        uses = [use for use in uses if use[:2] != ours[:2] and use.wrote_at is not None and ours.settle]
        recent = [
            (use.turn, time, write)
            for use, (time, write) in zip(uses, self._writes_of(uses), strict=True)
            if (use.turn < ours.turn or time < began) and holding.may_not_show_yet(use, ours.settle, time, began)
        ]
        return priors.doubt_in_hindsight(run.id, step, [write for *_, write in sorted(recent, key=itemgetter(0, 1))])

    def _writes_of(self, uses: list[Use]) -> list[tuple[float, Write]]:
        """Each with its time. On a busy resource, every step asks about nearly the same ones."""
        if len(self._writes) > _REMEMBERED_WRITES:
            self._writes = {}
        known, runs = self._writes, dict[str, RunState]()
        for use in uses:
            if use not in known:
                runs[use.run_id], step = self._step(use, runs.get(use.run_id))
                known[use] = _time_of_last_write(step), priors.write_of(use.run_id, step)
        return [known[use] for use in uses]

    def _uses_around(self, resource: str, ours: Use) -> list[Use]:
        uses = self._queries.uses(resource, ours.run_id)
        # In a long history, a step with the same turn may not be among the newest.
        is_whole = len(uses) < self._queries.USES_AT_EACH_STAGE
        return uses if is_whole else [*uses, *self._queries.uses_up_to(resource, ours.turn)]

    def _commanded(self, command: Command) -> tuple[RunState, StepState]:
        run = self._engine.store.cached(command.run_id)
        step = None if run is None else run.steps.get(command.step)
        if run is None or step is None or step.command is None or step.command.id != command.id:
            run = self._queries.state(command.run_id)
        return run, run.steps[command.step]

    def _step(self, use: Use, at_hand: RunState | None = None) -> tuple[RunState, StepState]:
        run = at_hand or self._engine.store.cached(use.run_id)
        if run is None or use.number not in run.steps or use_of(run, run.steps[use.number]) != use:
            run = self._queries.state(use.run_id)
        return run, run.steps[use.number]


def _time_of_last_write(step: StepState) -> float:
    return max(step.finish_time, step.trail[-1].time.timestamp() if step.calls or step.finish is None else 0.0)


def _ends(uses: list[Use]) -> list[Use]:
    return uses[:1] + uses[1:][-1:]
