"""What the experiment found, counted in steps."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from rollback_ledger.demo.agent import Job
from rollback_ledger.demo.judge import Ruling
from rollback_ledger.demo.plan import TRUE_CLASS, Stage
from rollback_schemas.vocabulary import StepStatus


class Arm(Enum):
    """A way of undoing. Each meets the same seeded runs."""

    UNIFORM = "Uniform undo"
    TAGGED = "Ledger"
    DEFERRED = "Ledger, shipment deferred"
    PARCEL_PROBE = "Mistagged, probe reads the parcel"
    CANCELLATION_PROBE = "Mistagged, probe reads the cancellation"

    @property
    def key(self) -> str:
        return self.name.lower()


MAIN_ARMS = (Arm.UNIFORM, Arm.TAGGED, Arm.DEFERRED)


class Trial(NamedTuple):
    job: Job
    rulings: dict[Stage, Ruling]


class Review(NamedTuple):
    """What each tool for checking tags held against the mistagged shipment. Empty if it found nothing."""

    audit: list[str]
    drill: list[str]
    sweep: list[str]


@dataclass(frozen=True)
class Score:
    attempts: int
    false_successes: int
    false_at_end: int
    reversed: int
    not_applied: int
    needs_human: int
    missed_reversals: int

    @classmethod
    def of(cls, rulings: Iterable[Ruling]) -> "Score":
        rulings = list(rulings)
        statuses = [ruling.claim.status for ruling in rulings]
        return cls(
            attempts=len(rulings),
            false_successes=sum(ruling.false_success for ruling in rulings),
            false_at_end=sum(ruling.false_at_end for ruling in rulings),
            reversed=statuses.count(StepStatus.REVERSED),
            not_applied=statuses.count(StepStatus.NOT_APPLIED) + statuses.count(StepStatus.UNCHANGED),
            needs_human=statuses.count(StepStatus.NEEDS_HUMAN),
            missed_reversals=sum(ruling.missed_reversal for ruling in rulings),
        )

    @property
    def false_share(self) -> float:
        return self.false_successes / self.attempts if self.attempts else 0.0


@dataclass(frozen=True)
class Results:
    seed: int
    trials: dict[Arm, list[Trial]]
    reviews: dict[Arm, Review] = field(default_factory=dict)

    @property
    def runs(self) -> int:
        return len(self.trials[Arm.TAGGED])

    @property
    def cases_saved(self) -> int:
        """By deferring the shipment."""
        return self.score(Arm.TAGGED, Stage.SHIPMENT).needs_human - self.score(Arm.DEFERRED, Stage.SHIPMENT).needs_human

    @property
    def promise_kept(self) -> bool:
        return not any(self.score(arm).false_successes for arm in (Arm.TAGGED, Arm.DEFERRED))

    def score(self, arm: Arm, stage: Stage | None = None) -> Score:
        rulings = (ruling for trial in self.trials[arm] for ruling in trial.rulings.values())
        return Score.of(ruling for ruling in rulings if stage in (None, ruling.claim.stage))

    def as_json(self) -> dict[str, Any]:
        summary: dict[str, Any] = {"runs": self.runs, "seed": self.seed}
        summary |= {arm.key: self._counts(arm) for arm in MAIN_ARMS}
        summary[Arm.DEFERRED.key]["cases_saved"] = self.cases_saved
        if self.reviews:
            summary["mistag"] = {arm.key: self._counts(arm) | review._asdict() for arm, review in self.reviews.items()}
        return summary

    def _counts(self, arm: Arm) -> dict[str, Any]:
        by_class = {TRUE_CLASS[stage].value: asdict(self.score(arm, stage)) for stage in Stage}
        return asdict(self.score(arm)) | {"by_class": by_class}
