"""The queue, and the page of one case."""

import time
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query, Request
from starlette.responses import Response

from rollback_ledger.casework.retries import Retry, retry_of
from rollback_ledger.server.console.paging import PageNumber, entries_of, filter_of, render_page
from rollback_ledger.server.console.step_views import StepView, step_view
from rollback_ledger.server.console.visitors import Session, Visitor
from rollback_ledger.server.listings import CaseFilter, CasePage
from rollback_ledger.server.services import Services, Shared
from rollback_producers.errors import UnknownRun
from rollback_schemas.errors import InvalidInput
from rollback_schemas.events import Verdict
from rollback_schemas.vocabulary import CaseOutcome

router = APIRouter()

_CASES_PER_PAGE = 20
_SECONDS_TO_SHOW_A_SUCCESS = 30


@router.get("/")
def queue(
    request: Request,
    session: Visitor,
    services: Shared,
    follow: Annotated[list[str], Query(default_factory=list, max_length=_CASES_PER_PAGE)],
) -> Response:
    """`follow` has the cases that were closed on this page. One stays in its place while there is news of it."""
    wanted = filter_of(request, CaseFilter, limit=_CASES_PER_PAGE)
    try:
        page, problem = session.view.listings.cases(wanted), None
    except InvalidInput as error:  # Shown under the form, which still has what was typed.
        page, problem = CasePage(items=[], next=None), str(error)
    steps = [step_view(services, *session.view.history_of_case(case.id)) for case in page.items]
    if follow and wanted.status != "closed":
        steps += _with_news(set(follow) - {step.id for step in steps}, session, services)
        steps.sort(key=lambda step: (step.case and step.case.due_at, step.case and step.case.run_id, step.state.number))
    values = {"wanted": wanted, "steps": steps, "page": page, "problem": problem}
    response = render_page(request, session, services, "queue.html", **values)
    response.status_code = 422 if problem else 200
    return response


def _with_news(case_ids: set[str], session: Session, services: Services) -> list[StepView]:
    steps = []
    for case_id in case_ids:
        with suppress(UnknownRun):
            steps.append(step_view(services, *session.view.history_of_case(case_id)))
    return [step for step in steps if _has_news(step)]


def _has_news(step: StepView) -> bool:
    if step.case is None or step.case.outcome != CaseOutcome.RETRIED:
        return step.case is not None and step.case.still_applied
    verdict = next((event for event in reversed(step.state.trail) if isinstance(event.data, Verdict)), None)
    is_recent = verdict is not None and time.time() - verdict.time.timestamp() < _SECONDS_TO_SHOW_A_SUCCESS
    return is_recent or retry_of(step.state.status) is Retry.UNDER_WAY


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
