"""Totals over some or all apps. They read every step's row, so they are computed in the background."""

import time
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

from rollback_ledger.server.histories import Histories
from rollback_processors.audit import audit
from rollback_processors.storage import Queries
from rollback_processors.storage.conditions import Apps
from rollback_processors.storage.queries import HeldAction
from rollback_processors.storage.totals import StepTotal, runs_by_status, step_totals
from rollback_processors.views import waiting_reason
from rollback_schemas.base import utc
from rollback_schemas.listings import Audit
from rollback_schemas.vocabulary import Reversibility, StepStatus

CONFIRM_BOUNDS = (0.1, 1, 5, 15, 60, 300, 900, 3600, 6 * 3600)
"""Seconds. One more bucket holds all that took longer."""

_ACTIONS_SHOWN = 100
_ALWAYS_SHOWN = (StepStatus.NEEDS_HUMAN, StepStatus.REVERSED, StepStatus.COMPENSATED, StepStatus.WAIVED)
_OUTAGES_SHOWN = 20


@dataclass
class StepFigures:
    statuses: Counter[str] = field(default_factory=Counter)
    retractions: int = 0
    confirmed: list[int] = field(default_factory=lambda: [0] * (len(CONFIRM_BOUNDS) + 1))
    confirm_seconds: float = 0.0
    slowest: float = 0.0

    def add(self, row: StepTotal) -> None:
        self.statuses[row.status] += row.steps
        self.retractions += row.retractions
        if row.confirm_bucket is not None:
            self.confirmed[row.confirm_bucket] += row.steps
            self.confirm_seconds += row.confirm_seconds
            self.slowest = max(self.slowest, row.slowest)

    @property
    def steps(self) -> int:
        return self.statuses.total()

    @property
    def mean(self) -> float | None:
        return self.confirm_seconds / sum(self.confirmed) if any(self.confirmed) else None


@dataclass
class Overview:
    as_of: datetime
    runs: dict[str, int]
    classes: dict[str, StepFigures]
    actions: dict[tuple[str, str, str], StepFigures]
    """By app, action and class. Those with the most open cases come first, and then the most used."""
    actions_left_out: int
    left_out: StepFigures
    whole: StepFigures

    @property
    def statuses(self) -> list[str]:
        """Every status that any step has, so that each row adds up."""
        return [*_ALWAYS_SHOWN, *sorted(set(self.whole.statuses).difference(_ALWAYS_SHOWN))]


def overview_of(queries: Queries, apps: Apps) -> Overview:
    as_of = utc(time.time())
    rows = step_totals(queries, apps, CONFIRM_BOUNDS)
    classes = {str(reversibility): StepFigures() for reversibility in Reversibility}
    actions: dict[tuple[str, str, str], StepFigures] = {}
    whole, left_out = StepFigures(), StepFigures()
    for row in rows:
        action = actions.setdefault((row.app, row.action, row.reversibility), StepFigures())
        for figures in (whole, classes[row.reversibility], action):
            figures.add(row)
    ranked = sorted(actions.items(), key=lambda item: (-item[1].statuses["needs_human"], -item[1].steps, item[0]))
    shown = dict(ranked[:_ACTIONS_SHOWN])
    for row in rows:
        if (row.app, row.action, row.reversibility) not in shown:
            left_out.add(row)
    return Overview(as_of, runs_by_status(queries, apps), classes, shown, len(actions) - len(shown), left_out, whole)


def audit_of(queries: Queries, apps: Apps) -> Audit:
    if apps is None:
        return audit(queries)
    audits = [audit(queries, app=app) for app in sorted(apps)]
    findings = [finding for each in audits for finding in each.findings]
    return Audit(runs_read=sum(each.runs_read for each in audits), findings=findings)


def held_actions(queries: Queries, histories: Histories, apps: Apps) -> list[tuple[HeldAction, str | None]]:
    """Those with the most held undos, each with its reason. An index has them, so they need not be a minute old."""
    outages = [held for held in queries.outages() if apps is None or held.app in apps]
    most_held = sorted(outages, key=lambda held: -held.steps)[:_OUTAGES_SHOWN]
    return [(held, waiting_reason(histories.of(held.run_id).run.steps[held.number])) for held in most_held]
