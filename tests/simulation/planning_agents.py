"""Agents that follow plans, and put on record what they asked for and what they were told.

Each move is written once. On a thread it blocks and uses the sync forms, and on an event loop the async ones.
"""

import asyncio
from collections import defaultdict
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from rollback_ledger import NotRolledBack, RunLost
from rollback_producers.errors import Refusal
from rollback_producers.pending import Pending
from rollback_producers.run import Run
from rollback_producers.waiting import complete
from rollback_schemas.handles import read_handle
from tests.simulation import plans
from tests.simulation.agents import EXPECTED, Agents, GaveUp
from tests.simulation.history import NOT_UNDONE, REFUSED, UNDONE, Part, Place
from tests.simulation.hosts import Host
from tests.simulation.operators import Operators
from tests.simulation.scheduler import is_on_a_loop, pause

_FAILURES = (GaveUp, *EXPECTED)
_LONGEST_WAIT_FOR_A_CHILD = 30


class _Here(NamedTuple):
    host: Host
    run: Run
    early_handle: str = ""
    attempts: tuple[int, ...] = ()

    @property
    def waits(self):
        return self.host.session.suspending if is_on_a_loop() else self.host.session.blocking


class PlanningAgents(Agents):
    def __init__(self, simulation, shapes):
        super().__init__(simulation)
        self._shapes, self._operators = shapes, Operators(simulation)
        self._savepoints = defaultdict(dict)
        """Each run's places, by name."""

    def _new_job(self, menu, crowded):
        planner = plans.Planner(self._random, self._shapes, lambda: self._batch(*self._random.choice(menu)))
        return partial(self.start, plan=planner.job(), fails=self._random.random() < 0.45)

    def start(self, host, plan, fails):
        self._drive(host, self._run(host, Run(host.session, f"run-{next(self._serial)}"), plan, fails))

    def _drive(self, host, job):
        if self._faults.strike("async action"):
            self._faults.note("async agent")
            host.process.run_awaitable(job).result()
        else:
            complete(job)

    async def _run(self, host, run, plan, fails, on_entry=lambda: None):
        async def block():
            on_entry()
            here = _Here(host, run, run.handle)
            for done, move in enumerate(plan, 1):
                if isinstance(move, plans.Pause):
                    resume = partial(self._resume, run_id=run.id, plan=plan[done:], fails=fails)
                    await _off_the_loop(here, partial(self._pause, run, resume))
                    return False
                await self._make(here, move)
            if fails:
                raise GaveUp
            return True

        random = self._random
        with suppress(*_FAILURES):
            if await _within(run, block):
                self._truth.told_completed[run.id] = self._scheduler.now
        if self._savepoints[run.id] and random.random() < (0.8 if run.id in self._truth.told_completed else 0.1):
            rewind = partial(self._operators.rewind, run_id=run.id, savepoints=self._savepoints[run.id])
            self._on_a_host(random.uniform(0, 8), rewind)
        self._on_a_host(random.choice([0, random.uniform(0, 30)]), partial(self._operators.wait_for, run_id=run.id))

    def _resume(self, host, run_id, plan, fails):
        self._drive(host, self._run(host, host.resume(run_id), plan, fails))

    async def _follow(self, here, plan):
        for move in plan:
            await self._make(here, move)

    async def _make(self, here, move):
        match move:
            case plans.Calls(batch):
                await _off_the_loop(here, partial(self._perform, here.host, here.run, batch, here.attempts))
                await pause(self._random.choice([0, 0, 0.5, 3]))
            case plans.HoldBack():
                await _off_the_loop(here, partial(self._hold_back, here.run, here.attempts))
            case plans.Savepoint(name):
                await self._set_savepoint(here, name)
            case plans.GoBack():
                await self._go_back(here, move)
            case plans.Attempt():
                await self._try(here, move)
            case plans.Branches():
                await self._branch(here, move)
            case plans.Child():
                await self._hand_over(here, move)

    async def _set_savepoint(self, here, name):
        run, places = here.run, self._savepoints[here.run.id]
        places.setdefault(name, Place(run.id, (), self._scheduler.now))
        try:
            await run.savepoint_async(name) if is_on_a_loop() else run.savepoint(name)
        except RunLost:
            raise
        except Refusal:
            self._faults.note("savepoint refused")
        else:
            places[name] = places[name]._replace(attempts=here.attempts, latest=self._scheduler.now)

    async def _go_back(self, here, move):
        run, places = here.run, self._savepoints[here.run.id]
        savepoint = places.get(move.to, Place(run.id, (), self._scheduler.now))
        # Set and used within one attempt, a savepoint is that attempt's alone.
        part = self._ask(run, tuple(each for each in here.attempts if each in savepoint.attempts), savepoint)
        try:
            go_back = run.rollback_to_async if is_on_a_loop() else _as_async(run.rollback_to)
            await go_back(move.to, move.timeout)
        except NotRolledBack:
            self._tell(part, "rollback_to", NOT_UNDONE)
            if not move.goes_on:
                raise
        except Refusal as refusal:
            self._tell(part, "rollback_to", REFUSED)
            if isinstance(refusal, RunLost):
                raise
        else:
            self._tell(part, "rollback_to", UNDONE)

    async def _try(self, here, move):
        if move.cancelled_after is None or not is_on_a_loop():
            await self._attempt(here, move)
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(move.cancelled_after):
                await self._attempt(here, move)

    async def _attempt(self, here, move):
        part = cause = None

        async def block():
            nonlocal part, cause
            try:
                await self._follow(inside, move.plan)
                if move.fails:
                    raise GaveUp
            except (*_FAILURES, asyncio.CancelledError) as error:
                part, cause = self._ask(here.run, inside.attempts), error
                raise

        inside = here._replace(attempts=(*here.attempts, next(self._serial)))
        try:
            await _within(here.run.attempt(move.timeout), block)
        except RunLost:
            raise
        except (*_FAILURES, asyncio.CancelledError) as error:
            is_cancelled = isinstance(error, asyncio.CancelledError)
            if error is cause:
                self._tell(part, "cancelled attempt" if is_cancelled else "attempt", UNDONE)
            elif isinstance(error, NotRolledBack):
                self._tell(part, "attempt", NOT_UNDONE)
            if is_cancelled or not (move.goes_on or error is cause):
                raise

    async def _branch(self, here, move):
        if is_on_a_loop():
            ends = await asyncio.gather(*(self._follow(here, plan) for plan in move.plans), return_exceptions=True)
        else:
            follow = here.run.bind(lambda plan: complete(self._follow(here, plan)))
            threads = [here.host.process.submit(partial(follow, plan)) for plan in move.plans]
            ends = [_error_of(thread) for thread in threads]
        self._faults.note("concurrent branches")
        for error in filter(None, ends):
            raise error

    async def _hand_over(self, here, move):
        handle = read_handle(here.early_handle if move.has_an_early_handle else here.run.handle)
        child_id, children, ended = f"child-{next(self._serial)}", self._truth.children, Pending()
        if move.has_an_early_handle and move.starts_after is not None:
            self._truth.with_early_handles.add(child_id)
        children[child_id] = Place(here.run.id, here.attempts, self._scheduler.now)

        def on_entry():
            children[child_id] = children[child_id]._replace(latest=self._scheduler.now)
            self._faults.note("grandchildren" if handle.depth else "children")

        async def child(host):
            self._truth.begun_at[child_id] = self._scheduler.now
            await self._run(host, Run(host.session, child_id, parent=handle), move.plan, move.fails, on_entry)
            if children[child_id].latest > self._scheduler.now:
                self._faults.note("child turned away")
            ended.set_result(None)

        if move.starts_after is None:
            await child(here.host)
            return
        self._on_a_host(move.starts_after, lambda host: self._drive(host, child(host)))
        if move.is_awaited:
            await here.waits.for_peer(ended, _LONGEST_WAIT_FOR_A_CHILD)

    def _ask(self, run, attempts, savepoint=None):
        self._truth.parts.append(Part(run.id, self._scheduler.now, attempts, savepoint))
        return self._truth.parts[-1]

    def _tell(self, part, what, word):
        part.told, part.told_at = word, self._scheduler.now
        self._faults.note(f"{what} {word}")


async def _within(manager, block):
    if is_on_a_loop():
        async with manager:
            return await block()
    with manager:
        return await block()


async def _off_the_loop(here, function):
    if is_on_a_loop():
        await here.waits.result(here.host.process.submit(here.run.bind(function)))
    else:
        function()


def _as_async(function):
    async def call(*arguments):
        return function(*arguments)

    return call


def _error_of(thread):
    try:
        return thread.result()
    except _FAILURES as error:
        return error
