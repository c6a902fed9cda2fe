"""The experiment's parameters, and the runs that a seed draws from them. docs/demo.md explains each."""

from dataclasses import dataclass
from enum import StrEnum
from random import Random
from typing import Literal, NamedTuple

from rollback_schemas.vocabulary import Reversibility


class Stage(StrEnum):
    """The agent's three steps, in order."""

    AUDIT = "audit line"
    POLICY = "policy"
    SHIPMENT = "shipment"


TRUE_CLASS = {
    Stage.AUDIT: Reversibility.FILE_STATE,
    Stage.POLICY: Reversibility.STATEFUL_EXTERNAL,
    Stage.SHIPMENT: Reversibility.TRUE_SIDE_EFFECT,
}


class Point(NamedTuple):
    when: Literal["before", "during", "after"]
    stage: Stage

    def __str__(self) -> str:
        return f"{self.when} the {self.stage}"


FAILURE_WEIGHTS = {
    Point("before", Stage.AUDIT): 1,
    Point("during", Stage.AUDIT): 1,
    Point("after", Stage.AUDIT): 1,
    Point("before", Stage.POLICY): 1,
    Point("during", Stage.POLICY): 2,
    Point("after", Stage.POLICY): 2,
    Point("before", Stage.SHIPMENT): 2,
    Point("during", Stage.SHIPMENT): 3,
    Point("after", Stage.SHIPMENT): 7,
}
FAILED_CALL_LANDS = 0.75
DELAYED = 0.85
DELAY_SECONDS = (0.4, 1.0)
REPLICA_LAG_SECONDS = 0.3
THROTTLED = 0.1
RETRY_AFTER_SECONDS = 0.2
BOX_LEAVES = 0.8

SETTLE_SECONDS = 1.5
CONFIRM_WITHIN_SECONDS = 10
DROPPED_REMOVAL_WEIGHTS = {0: 15, 1: 3, 5: 2}
"""Five is as many as one rollback tries, so it ends in a case, and a person's retry then works."""


@dataclass(frozen=True)
class Scenario:
    """All that is left to chance in one run. Every way of undoing meets the same."""

    number: int
    fails_at: Point
    failed_call_lands: bool
    delay: float
    dropped_removals: int
    throttled: bool
    box_leaves: bool


def draw(seed: int, runs: int) -> list[Scenario]:
    """Each run has its own generator, so more runs add to an experiment without changing the earlier ones."""
    return [_scenario(number, Random(f"{seed}/{number}")) for number in range(1, runs + 1)]


def _scenario(number: int, chance: Random) -> Scenario:
    return Scenario(
        number=number,
        fails_at=chance.choices(list(FAILURE_WEIGHTS), list(FAILURE_WEIGHTS.values()))[0],
        failed_call_lands=chance.random() < FAILED_CALL_LANDS,
        delay=chance.uniform(*DELAY_SECONDS) if chance.random() < DELAYED else 0,
        dropped_removals=chance.choices(list(DROPPED_REMOVAL_WEIGHTS), list(DROPPED_REMOVAL_WEIGHTS.values()))[0],
        throttled=chance.random() < THROTTLED,
        box_leaves=chance.random() < BOX_LEAVES,
    )
