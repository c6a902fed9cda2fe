"""The list of runs."""

from urllib.parse import urlencode

from fastapi import APIRouter, Request
from starlette.responses import Response

from rollback_ledger.server.console.paging import filter_of, render_page
from rollback_ledger.server.console.visitors import Visitor
from rollback_ledger.server.listings import Paging, RunFilter, RunPage
from rollback_ledger.server.services import Shared
from rollback_schemas.errors import InvalidInput
from rollback_schemas.vocabulary import RunStatus

router = APIRouter()


@router.get("/runs")
def runs(request: Request, session: Visitor, services: Shared) -> Response:
    wanted = filter_of(request, RunFilter)
    try:
        page, problem = session.view.listings.runs(wanted), None
    except InvalidInput as error:  # Shown under the form, which still has what was typed.
        page, problem = RunPage(items=[], next=None), str(error)
    filters = wanted.model_dump(exclude=set(Paging.model_fields), exclude_defaults=True)
    response = render_page(
        request,
        session,
        services,
        "runs.html",
        wanted=wanted,
        page=page,
        problem=problem,
        filter_query=urlencode(filters, doseq=True) if filters.keys() - {"zone"} else "",
        statuses=RunStatus,
    )
    response.status_code = 422 if problem else 200
    return response
