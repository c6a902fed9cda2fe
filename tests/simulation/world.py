"""The outside systems, which keep the true history. Each call is written once, for threads and tasks alike."""

from bisect import bisect_right
from collections import Counter, defaultdict
from contextvars import ContextVar
from typing import NamedTuple

from rollback_ledger import NotApplied, RetryAfter
from rollback_producers.waiting import complete
from tests.simulation.app import SETTLE, TIMEOUT
from tests.simulation.history import ACTION, OUTSIDER, UNDO, Call, Read, Step, Truth, Write
from tests.simulation.scheduler import pause, this_process, this_thread

PLACE = ContextVar("place", default=None)
"""Where its agent has put the step that is about to act."""
LONGEST_OUTAGE = 45
_LATEST_LANDING = 18
_SLOWEST_REFUSAL = 12


class _Outage(NamedTuple):
    action: str | None = None
    until: float = 0.0
    throttled: bool = False
    reads_too: bool = False


class World:
    def __init__(self, random, scheduler, faults):
        self.truth = Truth(longest_lag=SETTLE)
        self._random, self._scheduler, self._faults = random, scheduler, faults
        self._writes = defaultdict(list)
        self._on_the_way = Counter()
        """Actions' writes that have yet to land, by key."""
        self._undo_begun = {}
        """For each step that is being slow to refuse."""
        self._outage = _Outage()
        self.on_undo = lambda: None

    def act(self, who, key, value, **traits):
        complete(self.act_async(who, key, value, **traits))

    def undo(self, who, key, value, **options):
        complete(self.undo_async(who, key, value, **options))

    def read(self, who, key, **options):
        return complete(self.read_async(who, key, **options))

    async def act_async(self, who, key, value, *, local=False, undoable=True, **traits):
        step = self.truth.steps[who.step] = Step(who.step, key, undoable, settle=0 if local else SETTLE, **traits)
        if place := self.truth.held_back.get(key) or PLACE.get():
            self.truth.places[who.step] = place._replace(latest=self._scheduler.now)
        call = await self._call(ACTION, who)
        if self._on_the_way[key] and self._faults.strike("refused retry"):
            raise NotApplied("an earlier request is still being worked on")
        if self._faults.strike("slow refusal"):
            await self._refuse_slowly(who)
        if not local and self._faults.strike("late landing"):
            self._land_late(key, value, call)
        if self._faults.strike("failed action"):
            await self._fail(key, value, call, NotApplied("it was turned down"))
        await self._write(key, value, call)
        if step.needs_result and self._random.random() < 0.5:
            self._faults.note("lost result")
            raise ConnectionError("the answer was lost")

    async def undo_async(self, who, key, value, *, local=False, checked=True):
        """An undo that nothing checks is trusted, so only one that is `checked` is ever dropped."""
        call = await self._call(UNDO, who)
        self.on_undo()
        self._refuse_in_outage(who, "undo")
        if who.step in self._undo_begun:
            self._undo_begun[who.step] = True
            await pause(self._random.uniform(0.5, TIMEOUT - 0.5))  # So that the refusal overtakes it.
        if checked and self._faults.strike("dropped reversal"):
            return
        # One that puts a value back can bring an older step's effect with it, so those are late more often.
        if not local and self._faults.strike("late landing" if value is None else "late restore"):
            self._land_late(key, value, call)
        if self._faults.strike("failed reversal"):
            await self._fail(key, value, call, RetryAfter(self._random.uniform(0, 5)))
        await self._write(key, value, call)

    async def read_async(self, who, key, *, local=False):
        await self._travel()
        if self._outage.reads_too:
            self._refuse_in_outage(who, "read")
        if self._faults.strike("failed read"):
            raise self._random.choice([ConnectionError("503"), RetryAfter(1)])
        now = self._scheduler.now
        as_of = now - self._random.uniform(0, SETTLE) if not local and self._faults.strike("stale read") else now
        self.truth.reads.append(Read(now, as_of, who.step, this_thread()))
        writes = self._writes[key]
        visible = bisect_right(writes, as_of, key=lambda write: write.time)
        value = writes[visible - 1].value if visible else None
        await self._travel()
        return value

    def edit(self, key):
        self._land(key, f"edit at {self._scheduler.now:.3f}", None)

    def begin_outage(self, action):
        random = self._random
        until = self._scheduler.now + random.uniform(5, LONGEST_OUTAGE)
        self._outage = _Outage(action, until, throttled=random.random() < 0.5, reads_too=random.random() < 0.3)

    def _refuse_in_outage(self, who, what):
        if who.action == self._outage.action and self._scheduler.now < self._outage.until:
            self._faults.note(f"{what} refused in an outage")
            raise RetryAfter(2) if self._outage.throttled else ConnectionError("503")

    async def _call(self, by, who):
        this_process().require_alive()
        call = Call(self._scheduler.now, by, who.step, this_thread())
        self.truth.calls.append(call)
        if by == UNDO and "/task" in call.caller:
            self._faults.note("async handler")
        await self._travel()
        return call

    async def _write(self, key, value, call):
        self._faults.at_write()
        self._land(key, value, call)
        self._faults.at_write()
        await self._travel()

    async def _refuse_slowly(self, who):
        """Just after its undo has begun, if the ledger gives up on it in time."""
        self._undo_begun[who.step] = False
        refuse_at = self._scheduler.now + _SLOWEST_REFUSAL
        while self._scheduler.now < refuse_at and not self._undo_begun[who.step]:
            await pause(0.4)
        if self._undo_begun.pop(who.step):
            self._faults.note("late NotApplied")
        raise NotApplied("it was turned down in the end")

    async def _fail(self, key, value, call, refusal):
        """Unless it is plainly refused, the caller cannot tell whether the write has landed."""
        if self._random.random() < 0.25:
            raise refusal
        if self._random.random() < 0.5:
            await self._write(key, value, call)
        raise ConnectionError("the connection broke")

    def _land_late(self, key, value, call):
        def land():
            self._on_the_way[key] -= call.by == ACTION
            self._land(key, value, call, after_call=True)

        self._on_the_way[key] += call.by == ACTION
        self._scheduler.after(self._random.uniform(0.1, _LATEST_LANDING), land)
        raise ConnectionError("the connection broke")

    def _land(self, key, value, call, after_call=False):
        by, step = (call.by, call.step) if call else (OUTSIDER, None)
        write = Write(self._scheduler.now, key, value, by, step, call, after_call)
        self._writes[key].append(write)
        self.truth.writes.append(write)

    async def _travel(self):
        hangs = self._faults.strike("hung call")
        await pause(self._random.uniform(1, 4 * TIMEOUT) if hangs else self._random.uniform(0.001, 0.1))
