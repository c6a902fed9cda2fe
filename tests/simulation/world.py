"""The outside systems, which keep the true history, and the app whose actions change them."""

from bisect import bisect_right
from collections import defaultdict

from rollback_ledger import EXTERNAL, Catalog, NotApplied, RetryAfter, Seen, current_step
from tests.simulation.history import ACTION, OUTSIDER, UNDO, Call, Read, Step, Truth, Write
from tests.simulation.scheduler import this_process, this_thread

SETTLE = 2.0
"""Also the oldest state that a read can show, which is the least that the promise asks of a tag."""
TIMEOUT = 4.0
GRANTED = "granted"


class World:
    def __init__(self, random, scheduler, faults):
        self.truth = Truth()
        self._random, self._scheduler, self._faults = random, scheduler, faults
        self._writes = defaultdict(list)

    def act(self, key, value, *, undoable=True, local=False):
        step = current_step()
        self.truth.steps[step.id] = Step(step.id, key, undoable)
        call = self._call(ACTION, step)
        if not self._faults.strike("failed action"):
            self._write(key, value, call)
        elif self._random.random() < 0.25:
            raise NotApplied("it was turned down")
        else:
            self._fail(key, value, call, local)

    def undo(self, step, value, *, local=False, checked=True):
        """An undo that nothing checks is trusted, so only one that is `checked` is ever dropped."""
        key, call = step.args["key"], self._call(UNDO, step)
        if checked and self._faults.strike("dropped reversal"):
            return
        if not self._faults.strike("failed reversal"):
            self._write(key, value, call)
        elif self._random.random() < 0.25:
            raise RetryAfter(self._random.uniform(0, 5))
        else:
            self._fail(key, value, call, local)

    def read(self, step_id, key, *, local=False):
        self._travel()
        if self._faults.strike("failed read"):
            raise self._random.choice([ConnectionError("503"), RetryAfter(1)])
        now = self._scheduler.now
        as_of = now - self._random.uniform(0, SETTLE) if not local and self._faults.strike("stale read") else now
        self.truth.reads.append(Read(now, as_of, step_id, this_thread()))
        writes = self._writes[key]
        visible = bisect_right(writes, as_of, key=lambda write: write.time)
        value = writes[visible - 1].value if visible else None
        self._travel()
        return value

    def edit(self, key):
        self._land(key, f"edit at {self._scheduler.now:.3f}", None)

    def _call(self, by, step):
        this_process().require_alive()
        call = Call(self._scheduler.now, by, step.id, this_thread())
        self.truth.calls.append(call)
        self._travel()
        return call

    def _write(self, key, value, call):
        self._faults.at_write()
        self._land(key, value, call)
        self._faults.at_write()
        self._travel()

    def _fail(self, key, value, call, local):
        """The caller gets an error, and cannot tell whether the write has landed, will land or never will."""
        if not local and self._faults.strike("late landing"):
            self._scheduler.after(self._random.uniform(0.1, 10), lambda: self._land(key, value, call, after_call=True))
        elif self._random.random() < 0.5:
            self._write(key, value, call)
        raise ConnectionError("the connection broke")

    def _land(self, key, value, call, after_call=False):
        by, step = (call.by, call.step) if call else (OUTSIDER, None)
        write = Write(self._scheduler.now, key, value, by, step, call, after_call)
        self._writes[key].append(write)
        self.truth.writes.append(write)

    def _travel(self):
        hangs = self._faults.strike("hung call")
        this_process().sleep(self._random.uniform(1, 4 * TIMEOUT) if hangs else self._random.uniform(0.001, 0.1))


def seen(value):
    return {None: Seen.REVERSED, GRANTED: Seen.APPLIED}.get(value, Seen.CHANGED)


class App:
    """An action for each way of undoing. Each takes the key that it writes, and a value that some ignore."""

    def __init__(self, world, watch_for):
        self.catalog = catalog = Catalog("simulated")
        terms = {"resource": lambda key: key, "timeout": TIMEOUT, "attempts": 3, "confirm_within": 30}
        remote = {**terms, "settle": SETTLE, "watch_for": watch_for}

        def read(step, **options):
            return world.read(step.id, step.args["key"], **options)

        def revoke(step):
            world.undo(step, None)

        @catalog.file_state(undo=lambda step: world.undo(step, None, local=True, checked=False), **terms)
        def append_line(key, value):
            world.act(key, value, local=True)

        @catalog.file_state(
            snapshot=lambda step: read(step, local=True),
            restore=lambda step: world.undo(step, step.before, local=True),
            **terms,
        )
        def write_file(key, value):
            world.act(key, value, local=True)

        @catalog.stateful_external(reverse=revoke, probe=lambda step: seen(read(step)), **remote)
        def grant(key, value):
            world.act(key, GRANTED)

        @catalog.stateful_external(reverse=revoke, probe=EXTERNAL, **remote)
        def enrol(key, value):
            world.act(key, GRANTED)

        @catalog.stateful_external(
            snapshot=read,
            restore=lambda step: world.undo(step, step.before),
            expect=lambda step: step.args["value"],
            **remote,
        )
        def configure(key, value):
            world.act(key, value)

        @catalog.true_side_effect(next_steps=["Intercept it."], timeout=TIMEOUT, respond_within=20)
        def ship(key, value):
            world.act(key, value, undoable=False)

        self.actions = {action.__name__: action for action in (append_line, write_file, grant, enrol, configure, ship)}
