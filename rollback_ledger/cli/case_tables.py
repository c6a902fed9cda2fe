"""How a case stands, in a few words, and a table of cases."""

from collections.abc import Iterable

from rollback_ledger.casework.retries import Retry, retry_of
from rollback_ledger.cli.common import print_table
from rollback_schemas.cases import Case
from rollback_schemas.vocabulary import CaseOutcome


def print_cases(cases: Iterable[Case]) -> None:
    rows = [
        (
            case.id,
            case.action,
            case.reason,
            standing(case) + ", but still applied" * case.still_applied,
            case.due_at,
            *([] if retry_in(case) else case.next_steps[:1]),
        )
        for case in cases
    ]
    print_table(["case", "action", "reason", "status", "due", "first step"], rows)


def retry_in(case: Case) -> Retry | None:
    """An older server does not tell the step's status."""
    return retry_of(case.step_status) if case.outcome == CaseOutcome.RETRIED and case.step_status else None


def standing(case: Case) -> str:
    if (retry := retry_in(case)) is None:
        return bare_standing(case)
    return "being retried" if retry is Retry.UNDER_WAY else f"{case.step_status} after a retry"


def bare_standing(case: Case) -> str:
    """Of the case alone, whatever has become of its step."""
    if case.outcome is not None:
        return f"closed as {case.outcome}" + (f" by {case.closed_by}" if case.closed_by else "")
    return ("open" if case.claimed_by is None else f"claimed by {case.claimed_by}") + (", overdue" * case.overdue)
