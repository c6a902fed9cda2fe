"""The queue, and the page of one case."""

from fastapi import APIRouter, Request
from starlette.responses import Response

from rollback_ledger.server.console.paging import PageNumber, entries_of, filter_of, render_page
from rollback_ledger.server.console.step_views import step_view
from rollback_ledger.server.console.visitors import Visitor
from rollback_ledger.server.listings import CaseFilter
from rollback_ledger.server.services import Shared

router = APIRouter()

_CASES_PER_PAGE = 20


@router.get("/")
def queue(request: Request, session: Visitor, services: Shared) -> Response:
    wanted = filter_of(request, CaseFilter, limit=_CASES_PER_PAGE)
    page = session.view.listings.cases(wanted)
    steps = [step_view(services, *session.view.history_of_case(case.id)) for case in page.items]
    return render_page(request, session, services, "queue.html", wanted=wanted, steps=steps, cursor=page.next)


@router.get("/case")
def case(
    request: Request, session: Visitor, services: Shared, id: str, events: PageNumber = 1, commands: bool = False
) -> Response:
    history, step = session.view.history_of_case(id)
    entries = entries_of([entry for entry in history.timeline if entry.step == step.number], events, commands)
    return render_page(
        request,
        session,
        services,
        "case.html",
        run=session.view.tree(history.run.id).run,
        step=step_view(services, history, step),
        entries=entries,
        commands=commands,
    )
