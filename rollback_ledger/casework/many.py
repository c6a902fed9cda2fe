"""One act on many cases, with a result for each. Each case gets the event that it would get alone."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from itertools import zip_longest

from pydantic import BaseModel, Field

from rollback_ledger.casework.acts import OPENED_SINCE, Act, opening, request_for
from rollback_ledger.reaching.client import Client
from rollback_producers.errors import AccessDenied, LedgerUnavailable
from rollback_schemas.cases import Case
from rollback_schemas.errors import InvalidInput, LimitExceeded
from rollback_schemas.events.people import StepRequest
from rollback_schemas.limits import MAX_STEPS, check_name, split_step_id, step_id
from rollback_schemas.questions import CASES_PER_QUESTION, CasesAt
from rollback_schemas.records import replace
from rollback_schemas.vocabulary import CaseOutcome

MAX_CASES_AT_ONCE = 5_000

_APPENDS_IN_FLIGHT = 200


class Result(StrEnum):
    DONE = "done"
    CLAIMED_BY_ANOTHER = "claimed_by_another"
    ALREADY_CLOSED = "already_closed"
    NOTHING_TO_RETRY = "nothing_to_retry"
    OPENED_SINCE = "opened_since"
    UNKNOWN = "unknown"
    REFUSED = "refused"
    UNANSWERED = "unanswered"


class CaseResult(BaseModel):
    id: str
    result: Result
    detail: str = Field(default="", description="Why it was not done.")
    still_applied: bool = Field(default=False, description="It is compensated, but the latest read shows the change.")


def check_count(count: int) -> None:
    if count > MAX_CASES_AT_ONCE:
        raise LimitExceeded(f"One act takes at most {MAX_CASES_AT_ONCE:,} cases. Do the rest in another.")


def act_on_many(
    client: Client,
    by: str,
    act: Act,
    seen: Mapping[str, str | None],
    note: str,
    *,
    force: bool = False,
    shows: Callable[[str], bool] = lambda run_id: True,
) -> list[CaseResult]:
    """`seen` has each case's id, and its `opening` if it was shown. `shows` says which runs the person may know of."""
    check_count(len(seen))
    request = request_for(act, check_name(by, "person's name"), note, force=force)
    found = {case.id: case for case in cases_by_id(client, seen) if shows(case.run_id)}
    results: dict[str, CaseResult] = {}
    for case_id, its_opening in seen.items():
        if case_id not in found:
            results[case_id] = CaseResult(id=case_id, result=Result.UNKNOWN, detail="there is no such case")
        elif its_opening not in (None, opening(found[case_id].opened_at)):
            results[case_id] = CaseResult(id=case_id, result=Result.OPENED_SINCE, detail=OPENED_SINCE)
    cases = [case for case in found.values() if case.id not in results]
    waves = _newest_first_on_each_resource(cases) if act is Act.RETRY else [cases]
    refusals: dict[str, str | None] = {}
    try:
        for case_id, refusal in _append(client, request, waves):
            refusals[case_id] = refusal
        now = found | {case.id: case for case in cases_by_id(client, refusals)}
    except AccessDenied:
        raise
    except LedgerUnavailable as error:
        now, detail = found, f"it may or may not have been recorded: {error}"
        unanswered = (case.id for case in cases if case.id not in refusals)
        results |= {each: CaseResult(id=each, result=Result.UNANSWERED, detail=detail) for each in unanswered}
    results |= {each: _result(act, by, found[each], now[each], refusal) for each, refusal in refusals.items()}
    return [results[case_id] for case_id in seen]


def cases_by_id(client: Client, case_ids: Iterable[str]) -> list[Case]:
    """Leaves out whatever is not the id of a case."""
    # By run, so that a long one is not folded again for every page.
    steps = sorted(filter(None, map(_step_of, case_ids)))
    pages = (steps[start : start + CASES_PER_QUESTION] for start in range(0, len(steps), CASES_PER_QUESTION))
    return [case for page in pages for case in client.ask(CasesAt(page))]


def summary_of(act: Act, results: Sequence[CaseResult]) -> str:
    counts = Counter(each.result for each in results)
    done = f"{act.done.capitalize()} {counts.pop(Result.DONE, 0):,} of {count_of(len(results))}."
    left = ", ".join(f"{count:,} {result.replace('_', ' ')}" for result, count in counts.items())
    return f"{done} Not done: {left}." if left else done


def count_of(cases: int) -> str:
    return "1 case" if cases == 1 else f"{cases:,} cases"


def _step_of(case_id: str) -> tuple[str, int] | None:
    try:
        step = split_step_id(case_id)
    except InvalidInput:
        return None
    return step if step[1] <= MAX_STEPS and step_id(*step) == case_id else None


def _newest_first_on_each_resource(cases: list[Case]) -> list[list[Case]]:
    """An undo that finds a newer step still with a person is a conflict. If that one is being retried, it waits."""
    lines: dict[str | tuple[str, int], list[Case]] = {}
    for case in sorted(cases, key=lambda case: (case.turn or 0, case.step), reverse=True):
        lines.setdefault(case.resource or (case.run_id, case.step), []).append(case)
    return [[case for case in wave if case is not None] for wave in zip_longest(*lines.values())]


def _append(client: Client, request: StepRequest, waves: list[list[Case]]) -> Iterator[tuple[str, str | None]]:
    """Each case's id and refusal. Kafka keeps no order between runs, so a wave is in the log before the next goes."""
    for wave in waves:
        for start in range(0, len(wave), _APPENDS_IN_FLIGHT):
            receipts = {
                case.id: client.log.append(client.author.event(case.run_id, replace(request, step=case.step)))
                for case in wave[start : start + _APPENDS_IN_FLIGHT]
            }
            for case_id, receipt in receipts.items():
                yield case_id, receipt.result().refusal


def _result(act: Act, by: str, before: Case, after: Case, refusal: str | None) -> CaseResult:
    # The retry of a newer step can unblock this one before its own request arrives.
    went_ahead = act is Act.RETRY and before.outcome is None and after.outcome == CaseOutcome.RETRIED
    if refusal is None or (went_ahead and after.closed_by is None):
        return CaseResult(id=after.id, result=Result.DONE, still_applied=after.still_applied)
    if act is Act.REOPEN:
        result = Result.REFUSED
    elif after.outcome is not None:
        result = Result.ALREADY_CLOSED
    elif after.claimed_by not in (None, by):
        result = Result.CLAIMED_BY_ANOTHER
    else:
        result = Result.NOTHING_TO_RETRY if act is Act.RETRY else Result.REFUSED
    return CaseResult(id=after.id, result=result, detail=refusal)
