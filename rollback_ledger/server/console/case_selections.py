"""The page that shows a selection of cases, and the act on exactly those."""

from collections import Counter
from typing import Annotated

from fastapi import APIRouter, Form, Query, Request
from pydantic import TypeAdapter, ValidationError
from starlette.responses import Response

from rollback_ledger.casework import Act, opening
from rollback_ledger.casework.closing_reads import with_closing_reads
from rollback_ledger.casework.many import MAX_CASES_AT_ONCE, Result, act_on_many, cases_by_id, check_count, summary_of
from rollback_ledger.server.console.paging import filter_of, render_page
from rollback_ledger.server.console.visitors import FormOperator, FormText, Visitor
from rollback_ledger.server.listings import CaseFilter
from rollback_ledger.server.services import Shared
from rollback_schemas.errors import InvalidInput

router = APIRouter()

_OPENINGS = TypeAdapter(dict[str, str])


@router.get("/cases")
def selection(
    request: Request,
    session: Visitor,
    services: Shared,
    ticked: Annotated[list[str], Query(alias="case", default_factory=list)],
    only_ticked: bool = False,
) -> Response:
    """Without `only_ticked`, all that fit the queue's filters. A tick box sends a case's opening, and then its id."""
    if only_ticked:
        check_count(len(ticked))
        seen = {case_id: its_opening for its_opening, _, case_id in (each.partition(" ") for each in ticked)}
        cases = [case for case in cases_by_id(services.client, seen) if session.view.shows(case.run_id)]
        has_more, reading = False, ""
    else:
        wanted = filter_of(request, CaseFilter).model_copy(update={"limit": MAX_CASES_AT_ONCE, "cursor": None})
        page = session.view.listings.cases(wanted)
        cases, has_more, reading = page.items, page.next is not None, page.reading
        seen = {case.id: opening(case.opened_at) for case in cases}
    return render_page(
        request,
        session,
        services,
        "selection.html",
        cases=cases,
        seen={case.id: seen[case.id] for case in cases},
        kinds=Counter((case.app, case.action, case.reason) for case in cases).most_common(),
        has_more=has_more,
        reading=reading,
    )


@router.post("/cases")
def act_on_selection(
    request: Request,
    session: FormOperator,
    services: Shared,
    act: Annotated[Act, Form()],
    cases: FormText,
    note: FormText = "",
) -> Response:
    client, note = services.client, note.replace("\r\n", "\n")
    results = act_on_many(client, session.caller.name, act, _openings_in(cases), note, shows=session.view.shows)
    if act is Act.RESOLVE:
        results = with_closing_reads(client, results)
    return render_page(
        request,
        session,
        services,
        "selection_results.html",
        act=act,
        summary=summary_of(act, results),
        results=sorted(results, key=lambda each: (each.result is Result.DONE, not each.still_applied)),
        unsaved_note="" if any(each.result is Result.DONE for each in results) else note,
    )


def _openings_in(field: str) -> dict[str, str]:
    try:
        return _OPENINGS.validate_json(field)
    except ValidationError:
        raise InvalidInput("cases: it is not a selection that the console made.") from None
