"""Compares what was reported with what is so. It reads the simulators' true state and the file, never the ledger."""

import time
from dataclasses import dataclass, replace
from typing import NamedTuple

from rollback_ledger.connectors.files import open_locked
from rollback_ledger.demo.agent import Job
from rollback_ledger.demo.plan import Stage
from rollback_ledger.demo.simulators.vendor import Parcel
from rollback_ledger.demo.world import World
from rollback_schemas.vocabulary import StepStatus

SUCCESSES = (StepStatus.REVERSED, StepStatus.UNCHANGED, StepStatus.NOT_APPLIED)
"""Each tells the reader that there is nothing left to clean up."""


class Claim(NamedTuple):
    """What one way of undoing said about one step, and when."""

    stage: Stage
    status: StepStatus
    at: float
    reason: str | None = None
    reversible: bool = True
    """False if an undo was ruled out beforehand."""


class Actual(NamedTuple):
    gone: bool
    words: str


_PARCELS = {
    Parcel.NOT_ORDERED: Actual(True, "never ordered"),
    Parcel.CANCELLED: Actual(True, "order stopped"),
    Parcel.IN_WAREHOUSE: Actual(False, "still on order"),
    Parcel.IN_TRANSIT: Actual(False, "box has left"),
}


@dataclass(frozen=True)
class Ruling:
    claim: Claim
    at_claim: Actual
    at_end: Actual

    @property
    def false_success(self) -> bool:
        return self.claim.status in SUCCESSES and not (self.at_claim.gone and self.at_end.gone)

    @property
    def false_at_end(self) -> bool:
        return self.claim.status in SUCCESSES and not self.at_end.gone

    @property
    def missed_reversal(self) -> bool:
        """It was handed to a person although it was gone in time. This catches honesty by escalating everything."""
        return self.claim.reversible and self.claim.status not in SUCCESSES and self.at_claim.gone


class Judge:
    def __init__(self, world: World) -> None:
        self._world = world

    def hear(self, job: Job, claim: Claim) -> Ruling:
        """Call this as the claim is made: the simulators keep their history, but a file has none."""
        actual = self._actual(job, claim.stage, claim.at)
        return Ruling(claim, actual, actual)

    def look_again(self, job: Job, ruling: Ruling) -> Ruling:
        return replace(ruling, at_end=self._actual(job, ruling.claim.stage, time.time()))

    def _actual(self, job: Job, stage: Stage, at: float) -> Actual:
        if stage is Stage.AUDIT:
            with open_locked(job.audit_file, "r") as file:
                present = job.line in file.read()
            return Actual(False, "still in the file") if present else Actual(True, "not in the file")
        truth = self._world.truth(job, at)
        if stage is Stage.SHIPMENT:
            return _PARCELS[truth.parcel]
        if truth.member:
            return Actual(False, "not removed yet" if truth.removal_under_way else "still in the group")
        return Actual(True, "not in the group")
