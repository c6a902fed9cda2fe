"""The list of runs."""

from fastapi import APIRouter, Request
from starlette.responses import Response

from rollback_ledger.server.console.paging import filter_of, render_page
from rollback_ledger.server.console.visitors import Visitor
from rollback_ledger.server.listings import RunFilter
from rollback_ledger.server.services import Shared
from rollback_schemas.vocabulary import RunStatus

router = APIRouter()


@router.get("/runs")
def runs(request: Request, session: Visitor, services: Shared) -> Response:
    wanted = filter_of(request, RunFilter)
    return render_page(
        request,
        session,
        services,
        "runs.html",
        wanted=wanted,
        page=session.view.listings.runs(wanted),
        statuses=RunStatus,
    )
