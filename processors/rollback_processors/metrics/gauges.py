"""The ledger as it stands. A scrape reads only indexes of unfinished work, so finished runs cost it nothing."""

from collections import Counter
from typing import NamedTuple

from rollback_processors.audit import audit
from rollback_processors.metrics.counts import MAX_ACTIONS, OTHER, UNTAGGED, Key
from rollback_processors.storage import Queries, measures
from rollback_processors.storage.clock import SteadyClock
from rollback_schemas.listings import Suspicion


class Progress(NamedTuple):
    """How a processor is keeping up."""

    lag: int
    at: float


def read_gauges(queries: Queries, now: float) -> dict[Key, float]:
    values: dict[Key, float] = {}
    # Overdue by the clock and not by the processor's event, so that a stalled processor hides nothing.
    cases = measures.open_cases_by_reason(queries, now)
    for reason, count, overdue, _ in cases:
        values["open_cases", reason] = count
        values["overdue_cases", reason] = overdue
    values["oldest_open_case_age",] = max(0.0, now - min((row.first_opened_at for row in cases), default=now))
    values["pending_confirmations",] = measures.pending_confirmations(queries)
    return values | _held_undos(queries)


def _held_undos(queries: Queries) -> dict[Key, float]:
    held: Counter[Key] = Counter()
    for place, outage in enumerate(queries.outages()):
        labels = (outage.app, outage.action) if place < MAX_ACTIONS else (OTHER, OTHER)
        held["held_undos", *labels] += outage.steps
    return dict(held)


def suspect_tags(queries: Queries, totals: dict[Key, float]) -> dict[Key, float]:
    """Too slow for a scrape. Only the actions that have a label in `totals` are named."""
    named = {key[2] for key in totals if key[0] == "verdicts"}
    findings: Counter[Key] = Counter()
    for finding in audit(queries).findings:
        action = finding.action if finding.action in named else OTHER
        findings[UNTAGGED if finding.suspicion == Suspicion.UNTAGGED else action, finding.suspicion] += 1
    return dict(findings)


def embedded_progress(queries: Queries, clock: SteadyClock) -> Progress:
    """On SQLite any process may be the processor, so its progress is read from the timers that nobody has served."""
    now = clock.now()
    due, waiting_since = measures.due_timers(queries, now)
    return Progress(due, (now if waiting_since is None else min(now, waiting_since)) + clock.wall_lead())
