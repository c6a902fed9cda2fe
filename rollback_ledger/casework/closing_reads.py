"""The read that follows a case's closing as compensated, which can show that the change is still there."""

import time
from collections.abc import Sequence

from rollback_ledger.casework.many import CaseResult, Result, cases_by_id
from rollback_ledger.reaching.client import Client
from rollback_schemas.cases import Case
from rollback_schemas.vocabulary import CaseOutcome, Reversibility

_PATIENCE_SECONDS = 2.0
"""With no worker running, the read never comes."""
_SECONDS_BETWEEN_LOOKS = 0.05


def once_read_again(client: Client, cases: Sequence[Case]) -> list[Case]:
    """The read from before the closing would raise an alarm over every change that a person has just undone."""
    latest = {case.id: case for case in cases}
    give_up_at = time.monotonic() + _PATIENCE_SECONDS
    while (awaited := [case.id for case in latest.values() if _awaits_a_read(case)]) and time.monotonic() < give_up_at:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        latest |= {case.id: case for case in cases_by_id(client, awaited)}
    return list(latest.values())


def with_closing_reads(client: Client, results: Sequence[CaseResult]) -> list[CaseResult]:
    closed = cases_by_id(client, [each.id for each in results if each.result is Result.DONE])
    applied = {case.id for case in once_read_again(client, closed) if case.still_applied}
    return [each.model_copy(update={"still_applied": each.id in applied}) for each in results]


def warning_for(case: Case) -> str | None:
    if not case.still_applied:
        return None
    if _awaits_a_read(case):
        return "The last read showed that the change is still there, and none has been made since the case was closed."
    return "A read made since the case was closed shows that the change is still there."


def _awaits_a_read(case: Case) -> bool:
    if case.outcome != CaseOutcome.COMPENSATED or case.closed_at is None:
        return False
    if case.observed is None:
        return case.reversibility is Reversibility.STATEFUL_EXTERNAL
    return case.observed.time < case.closed_at
