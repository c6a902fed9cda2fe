"""Puts questions about a resource to its policy, with the facts from a store."""

from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any

from rollback_processors.bulk.order import is_about_to_be_undone
from rollback_processors.core import RunState, StepState
from rollback_processors.core.resource import holding, priors, turns, watches
from rollback_processors.core.resource.uses import ROLLING_BACK, Stage, Use, use_of
from rollback_processors.core.run.phases import WaitingForTurn
from rollback_processors.engine import Engine
from rollback_processors.storage import Queries
from rollback_processors.storage.conditions import Apps
from rollback_processors.views import command_of
from rollback_producers.errors import UnknownRun
from rollback_schemas.envelope import Event, wrap
from rollback_schemas.events import CheckRequested, UndoResumed
from rollback_schemas.questions import AboutCommand, CheckOnOlder
from rollback_schemas.resources import Admission, Approach, Blocker, Entrant, Sight, UndoClearance, Write
from rollback_schemas.vocabulary import RunStatus, Seen, UndoOutcome

SOURCE = "rollback-ledger/resources"
_REMEMBERED_WRITES = 256
_SURELY_SETTLED_SECONDS = 86_400.0
"""A new copy of the log takes all history for just arrived. No wall clock is trusted to be closer than this."""


class Resources:
    """Safe from any thread. Its answers are exact for all that the store has caught up with."""

    def __init__(self, queries: Queries, engine: Engine) -> None:
        self._queries = queries
        self._engine = engine
        self._writes: dict[Use, tuple[float, Write]] = {}

    def approach(self, entrant: Entrant, apps: Apps = None) -> Approach:
        uses = self._queries.uses(entrant.resource, entrant.run_id)
        approach = holding.approach(entrant, uses, is_rewinding=self._is_rewinding(entrant, uses))
        if (blocker := approach.blocker) is not None and self._is_hidden(blocker.run_id, apps):
            # Its turn tells it from the next one in the way, and nothing else.
            turn = next(use.turn for use in uses if use[:2] == blocker[:2])
            return approach._replace(blocker=Blocker("", turn, holds=True))
        if blocker is not None or not uses:
            return approach
        clock = self._engine.clock
        now, long_ago = clock.now(), clock.machine.now() - entrant.settle - _SURELY_SETTLED_SECONDS
        writers = holding.recent_writers(entrant, uses, now)
        written = zip(writers, self._writes_of(writers), strict=True)
        recent = {use: write for use, (time, write) in written if time > long_ago}
        if hidden := [use for use in recent if self._is_hidden(use.run_id, apps)]:
            # A read cannot be held against values that its reader may not see, so it waits until those show.
            shown_at = max(holding.shows_at(use, entrant.settle, use.wrote_at or now) for use in hidden)
            return approach._replace(blocker=Blocker("", -1, holds=True), free_in=shown_at - now)
        return approach._replace(recent_writes=tuple(recent.values()))

    def admit(self, entrant: Entrant, turn: int, history: str) -> Admission:
        uses = self._queries.uses(entrant.resource, entrant.run_id)
        return holding.admit(entrant, turn, history, uses, is_rewinding=self._is_rewinding(entrant, uses))

    def clearance(self, about: AboutCommand[Any], apps: Apps = None) -> UndoClearance:
        return self._clearance(*self.commanded(about.run_id, about.step, about.command_id), apps)

    def sight(self, about: AboutCommand[Any], apps: Apps = None) -> Sight:
        run, step = self.commanded(about.run_id, about.step, about.command_id)
        resource, ours = step.intent.resource or "", use_of(run, step)
        uses = self._uses_around(resource, ours)
        if found := watches.obstacle_to_reading(ours, uses):
            return Sight(found[0], self._discreetly(found[1], uses, apps))
        history = watches.history_of_others(ours, uses)
        if step.snapshot_due_at is not None:
            newer = watches.newer_step_undone(ours, uses)
            return Sight(history=history, after_undo_of=None if newer is None else self._name_within(run, newer))
        older = self._undone_since(run, step)
        explains = any(turns.may_be_opposites(self._step(use)[1], step) for use in _ends(older))
        name = self._name_within(run, older[0]) if older else None
        sight = Sight(history=history, after_undo_of=name if explains else None, oldest_undone_since=name)
        oldest = next((use for use in older if use.stage == Stage.REVERSED), None)
        if oldest is None or step.command is None:
            return sight
        other, its = self._step(oldest)
        for_reading = command_of(other, its, step.command) if other.agent.app == run.agent.app else None
        return sight._replace(has_older_reversed_since=True, oldest_reversed_since=for_reading)

    def check_on_older(self, wanted: CheckOnOlder) -> Event | None:
        """Its id comes from the command's, so it counts once however often it is asked for."""
        run, step = self.commanded(wanted.run_id, wanted.step, wanted.command_id)
        older = self._undone_since(run, step)
        reversed_since = [use for use in older if use.stage == Stage.REVERSED]
        if not reversed_since or step.command is None or step.command.id != wanted.command_id:
            return None
        place = len(reversed_since) - 1 if wanted.newest else 0
        use = reversed_since[place]
        check, time = CheckRequested(step=use.number, by="The ledger"), self._engine.clock.machine.now()
        return wrap(check, id=f"{wanted.command_id}.{place}", source=SOURCE, run_id=use.run_id, time=time)

    def commanded(self, run_id: str, number: int, command_id: str) -> tuple[RunState, StepState]:
        """From memory, if that has the command."""
        run = self._engine.store.cached(run_id)
        step = None if run is None else run.steps.get(number)
        if run is None or step is None or step.command is None or step.command.id != command_id:
            run = self._queries.state(run_id)
        if number not in run.steps:
            raise UnknownRun(f"Run {run_id!r} has no step {number}.")
        return run, run.steps[number]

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
                yield wrap(UndoResumed(step=use.number), id=phase.command_id, source=SOURCE, run_id=run.id, time=time)

    def _clearance(self, run: RunState, step: StepState, apps: Apps = None) -> UndoClearance:
        resource, ours = step.intent.resource or "", use_of(run, step)
        uses = self._uses_around(resource, ours, undoing_turn=ours.turn)
        last_turn = turns.last_turn(ours, uses)
        if not step.prior_checked and (doubt := self._doubt_about_prior(run, step, ours, apps)):
            return UndoClearance(last_turn, UndoOutcome.PRIOR_DOUBTED, doubt)
        if step.can_probe and step.intent.prior == Seen.APPLIED:
            return UndoClearance(last_turn)  # There is nothing to undo.
        is_reopened = step.case is not None or step.result_came_late
        older = self._undone_since(run, step) if is_reopened else []
        if step.result_came_late or step.was_reopened:
            uses = [self._as_a_rival(use) if use.stage == Stage.UNDOING else use for use in uses]
        uses = [self._as_it_will_be(use, run, step) for use in uses]
        apart = {use for use in uses if use.run_id == run.id and not run.undoes_together(step, use.number)}
        found = turns.obstruction(ours, step, uses, [self._step(use)[1] for use in _ends(older)], apart)
        if found is None:
            return UndoClearance(last_turn)
        near_secrets = found.outcome is UndoOutcome.CONFLICT and self._step(found.by)[0].has_secrets
        return UndoClearance(last_turn, found.outcome, self._discreetly(found.reason, [found.by], apps), near_secrets)

    def _doubt_about_prior(self, run: RunState, step: StepState, ours: Use, apps: Apps) -> str | None:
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
        doubt = priors.doubt_in_hindsight(run, step, [write for *_, write in sorted(recent, key=itemgetter(0, 1))])
        return doubt and self._discreetly(doubt, uses, apps)

    def _is_rewinding(self, entrant: Entrant, uses: list[Use]) -> bool:
        has_own_undos = any(use.stage in ROLLING_BACK and use.run_id == entrant.run_id for use in uses)
        return has_own_undos and self._queries.status(entrant.run_id) is RunStatus.RUNNING

    def _undone_since(self, run: RunState, step: StepState) -> list[Use]:
        """A rewind can have undone an older step of the same run before this one acted."""

        def was_undone_before(use: Use) -> bool:
            older = run.steps.get(use.number) if use.run_id == run.id else None
            if older is None or older.rewind is None:
                return False
            if step.intent.turn == 0:
                return run.parts.rewinds[older.rewind].until < step.place
            return (use.undone_after_turn or 0) < step.intent.turn

        older = self._queries.undone_since(step.intent.resource or "", use_of(run, step))
        return [use for use in older if not was_undone_before(use)]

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

    def _uses_around(self, resource: str, ours: Use, undoing_turn: int | None = None) -> list[Use]:
        uses = self._queries.uses(resource, ours.run_id, undoing_turn=undoing_turn)
        # In a long history, a step with the same turn may not be among the newest.
        is_whole = len(uses) < self._queries.USES_AT_EACH_STAGE
        return uses if is_whole else [*uses, *self._queries.uses_up_to(resource, ours.turn)]

    def _as_a_rival(self, use: Use) -> Use:
        """Not from memory, which may not have another process's latest command yet."""
        return turns.as_a_rival(use, self._queries.state(use.run_id).steps[use.number])

    def _as_it_will_be(self, use: Use, run: RunState, step: StepState) -> Use:
        is_in_the_way = use.stage == Stage.STANDING and use.turn > step.intent.turn and use.run_id != run.id
        if is_in_the_way and is_about_to_be_undone(use, step, run.agent.app, self._queries, self._queries.state):
            return use._replace(stage=Stage.QUEUED)
        return use

    def _is_hidden(self, run_id: str, apps: Apps) -> bool:
        return apps is not None and self._queries.app_of(run_id) not in apps

    def _discreetly(self, reason: str, uses: Iterable[Use], apps: Apps) -> str:
        for use in () if apps is None else uses:
            if (named := f"Step {use.id} ") in reason and self._is_hidden(use.run_id, apps):
                reason = reason.replace(named, "A step of another app ")
        return reason

    def _name_within(self, run: RunState, use: Use) -> str:
        """The same whoever asks, since the core compares it from one read to the next."""
        return f"{use.turn} of another app" if self._is_hidden(use.run_id, frozenset([run.agent.app])) else use.id

    def _step(self, use: Use, at_hand: RunState | None = None) -> tuple[RunState, StepState]:
        run = at_hand or self._engine.store.cached(use.run_id)
        if run is None or use.number not in run.steps or use_of(run, run.steps[use.number]) != use:
            run = self._queries.state(use.run_id)
        return run, run.steps[use.number]


def _time_of_last_write(step: StepState) -> float:
    return max(step.finish_time, step.trail[-1].time.timestamp() if step.calls or step.finish is None else 0.0)


def _ends(uses: list[Use]) -> list[Use]:
    return uses[:1] + uses[1:][-1:]
