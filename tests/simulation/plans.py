"""Jobs that back out of a part of their work, and hand work to children. A plan is a list of the moves below."""

from itertools import count
from typing import NamedTuple

SHAPES = ("attempts", "branches", "savepoints", "children")
_DEEPEST = 3
_TIMEOUTS = (900, 900, 900, 6, 0.5)


class Calls(NamedTuple):
    batch: list


class HoldBack(NamedTuple):
    """Defer a true side effect."""


class Pause(NamedTuple):
    """Let go of the run, for any host to resume."""


class Savepoint(NamedTuple):
    name: str


class GoBack(NamedTuple):
    to: str
    timeout: float
    goes_on: bool
    """It catches `NotRolledBack`."""


class Attempt(NamedTuple):
    plan: list
    fails: bool
    timeout: float
    goes_on: bool
    cancelled_after: float | None
    """Only a task can be."""


class Branches(NamedTuple):
    """Plans that are followed at the same time, in one run."""

    plans: list


class Child(NamedTuple):
    plan: list
    fails: bool
    starts_after: float | None
    """On any host. With `None` it runs inside its parent's block."""
    is_awaited: bool
    has_an_early_handle: bool = False
    """Taken when the run's block began, so it does not say which attempt the child is for."""


class Planner:
    def __init__(self, random, shapes, new_batch):
        self._random, self._shapes, self._new_batch = random, shapes, new_batch
        self._serial = count(1)
        self._batches_left = 0

    def job(self):
        self._batches_left = self._random.randint(3, 7)
        # A savepoint that no rewind of the agent's can pass leaves an operator something to go back to.
        first = ["start"] if "savepoints" in self._shapes else []
        return [*map(Savepoint, first), *self._plan(0, first, may_pause=True)]

    def _plan(self, depth, savepoints, may_pause=False):
        """`savepoints` are the run's so far. Some will be out of reach, which must be refused and change nothing."""
        plan = []
        for _ in range(self._random.randint(1, 3) if depth else 5):
            plan += self._moves(depth, savepoints)
            if may_pause and self._random.random() < 0.03:
                plan.append(Pause())
        return plan

    def _moves(self, depth, savepoints):
        random = self._random
        if self._batches_left <= 0:
            return []
        shape = random.choice(self._shapes) if depth < _DEEPEST and random.random() < 0.65 - 0.12 * depth else None
        match shape:
            case "attempts":
                return [self._attempt(depth, savepoints)]
            case "branches":
                return [Branches([self._branch(depth, savepoints) for _ in range(2)])]
            case "savepoints":
                return self._detour(depth, savepoints)
            case "children":
                return [self._child(depth)]
        if random.random() < 0.1:
            return [HoldBack()]
        self._batches_left -= 1
        return [Calls(self._new_batch())]

    def _attempt(self, depth, savepoints):
        random, plan = self._random, self._plan(depth + 1, savepoints)
        cancelled_after = random.uniform(0, 6) if random.random() < 0.15 else None
        return Attempt(plan, random.random() < 0.7, random.choice(_TIMEOUTS), random.random() < 0.8, cancelled_after)

    def _child(self, depth):
        random, plan = self._random, self._plan(depth + 1, [])
        starts_after = random.choice([None, None, 0, 0, random.uniform(0, 12)])
        return Child(plan, random.random() < 0.25, starts_after, random.random() < 0.6, random.random() < 0.2)

    def _branch(self, depth, savepoints):
        return [self._attempt(depth, savepoints)] if self._random.random() < 0.75 else self._plan(depth + 1, savepoints)

    def _detour(self, depth, savepoints):
        random = self._random
        name = random.choice(savepoints) if savepoints and random.random() < 0.05 else f"point-{next(self._serial)}"
        savepoints.append(name)
        plan = [Savepoint(name), *self._plan(depth + 1, savepoints)]
        while random.random() < 0.45:
            to = name if random.random() < 0.7 else random.choice(savepoints)
            plan.append(GoBack(to, random.choice(_TIMEOUTS), random.random() < 0.8))
        return plan
