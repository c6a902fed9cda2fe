"""The console's pages. Ids travel in the query, where a browser leaves `/` and `..` alone."""

import time
from bisect import bisect_left
from typing import Annotated, Any, NamedTuple, TypeVar

from fastapi import APIRouter, Query, Request
from pydantic import ValidationError
from starlette.responses import Response

from rollback_ledger.server.api.openapi import openapi_of
from rollback_ledger.server.comparison import Comparison
from rollback_ledger.server.console.outline import has_outline, not_covered, rows_around, rows_of
from rollback_ledger.server.console.rendering import render
from rollback_ledger.server.console.visitors import Session, Visitor
from rollback_ledger.server.histories import History
from rollback_ledger.server.listings import CaseFilter, Paging, RunFilter
from rollback_ledger.server.overview import CONFIRM_BOUNDS
from rollback_ledger.server.services import SOURCE, Services, Shared
from rollback_processors.core import StepState, evolve
from rollback_processors.differences import was_never_seen
from rollback_processors.preview import preview_of, preview_of_rewind
from rollback_processors.storage.lookups import has_runs
from rollback_processors.views import case_of, waiting_reason
from rollback_schemas.cases import Case
from rollback_schemas.envelope import explain, wrap
from rollback_schemas.errors import InvalidInput
from rollback_schemas.events import CaseRetried, CheckRequested, CommandClaimed, CommandIssued
from rollback_schemas.events.people import StepRequest
from rollback_schemas.limits import step_id
from rollback_schemas.listings import Entry
from rollback_schemas.vocabulary import RunStatus

router = APIRouter()

_Filter = TypeVar("_Filter", bound=Paging)
_PageNumber = Annotated[int, Query(ge=1)]

_CASES_PER_PAGE = 20
_STEPS_PER_PAGE = 50
_ROWS_PER_PAGE = 100
_ENTRIES_PER_PAGE = 300
_PATIENCE_SECONDS = 0.5
_SECONDS_BETWEEN_BLIND_UPDATES = 2


class StepView(NamedTuple):
    id: str
    state: StepState
    comparison: Comparison
    case: Case | None
    can_check: bool
    can_retry: bool
    never_seen: bool
    waiting: str | None
    part: str | None
    """The rewound part that it lies in."""


class Slice(NamedTuple):
    """One page of a long list."""

    items: list[Any]
    number: int
    pages: int


@router.get("/live")
def live(session: Visitor, services: Shared) -> dict[str, object]:
    """The script asks this often, and fetches its page again only when the position has moved."""
    problem = services.readiness.last_problem()
    if session.view.apps is not None:
        # The real position would tell how busy the other apps are.
        return {"position": int(time.time() // _SECONDS_BETWEEN_BLIND_UPDATES), "problem": problem}
    return {"position": services.position(), "problem": problem}


@router.get("/")
def queue(request: Request, session: Visitor, services: Shared) -> Response:
    wanted = _filter(request, CaseFilter, limit=_CASES_PER_PAGE)
    page = session.view.listings.cases(wanted)
    steps = [_view(services, *session.view.history_of_case(case.id)) for case in page.items]
    return _page(request, session, services, "queue.html", wanted=wanted, steps=steps, cursor=page.next)


@router.get("/case")
def case(
    request: Request, session: Visitor, services: Shared, id: str, events: _PageNumber = 1, commands: bool = False
) -> Response:
    history, step = session.view.history_of_case(id)
    entries = _entries([entry for entry in history.timeline if entry.step == step.number], events, commands)
    return _page(
        request,
        session,
        services,
        "case.html",
        run=session.view.tree(history.run.id).run,
        step=_view(services, history, step),
        entries=entries,
        commands=commands,
    )


@router.get("/runs")
def runs(request: Request, session: Visitor, services: Shared) -> Response:
    wanted = _filter(request, RunFilter)
    return _page(
        request,
        session,
        services,
        "runs.html",
        wanted=wanted,
        page=session.view.listings.runs(wanted),
        statuses=RunStatus,
    )


@router.get("/run")
def run(
    request: Request,
    session: Visitor,
    services: Shared,
    id: str,
    step: int = 0,
    steps: Annotated[int | None, Query(ge=1)] = None,
    rows: _PageNumber = 1,
    events: _PageNumber = 1,
    commands: bool = False,
) -> Response:
    """Without a page of `steps`, it shows the one that has `step`."""
    tree, history, apps = session.view.tree(id), session.view.history(id), session.view.apps
    in_order = sorted(history.run.steps)
    numbers = _slice(in_order, steps or bisect_left(in_order, step) // _STEPS_PER_PAGE + 1, _STEPS_PER_PAGE)
    outline = list(rows_of(tree, apps)) if has_outline(tree.run) else []
    shown = _slice(outline, rows, _ROWS_PER_PAGE)
    return _page(
        request,
        session,
        services,
        "run.html",
        run=tree.run,
        rows=shown,
        rows_around=rows_around(outline, (shown.number - 1) * _ROWS_PER_PAGE) if outline else [],
        not_covered=not_covered(tree, apps),
        steps=numbers._replace(items=[_view(services, history, history.run.steps[n]) for n in numbers.items]),
        entries=_entries(history.timeline, events, commands),
        commands=commands,
        preview=None if tree.run.failed else preview_of(tree, apps),
    )


@router.get("/rewind")
def rewind(request: Request, session: Visitor, services: Shared, id: str, to: str) -> Response:
    to, tree, apps = to.strip(), session.view.tree(id), session.view.apps
    preview = preview_of_rewind(tree, to, apps)
    left_alone = not_covered(tree, apps, after=tree.run.parts.savepoints[to].mark.place)
    return _page(
        request, session, services, "rewind.html", run=tree.run, to=to, preview=preview, not_covered=left_alone
    )


@router.get("/overview")
def overview(request: Request, session: Visitor, services: Shared) -> Response:
    totals = session.view.overview.get(services.position(), _PATIENCE_SECONDS)
    held = session.view.held_actions()
    return _page(request, session, services, "overview.html", totals=totals, held=held, bounds=CONFIRM_BOUNDS)


@router.get("/audit")
def audit(request: Request, session: Visitor, services: Shared) -> Response:
    return _page(
        request, session, services, "audit.html", audit=session.view.audit.get(services.position(), _PATIENCE_SECONDS)
    )


@router.get("/reference")
def reference(request: Request, session: Visitor, services: Shared) -> Response:
    return _page(request, session, services, "reference.html", api=openapi_of(request.app))


def _page(request: Request, session: Session, services: Services, template: str, **values: object) -> Response:
    size = session.view.queue_size.get((services.position(), time.time() // 10), _PATIENCE_SECONDS)
    is_empty = session.view.apps is None and not has_runs(services.log.queries)
    return render(request, template, queue_size=size, ledger_is_empty=is_empty, **values)


def _view(services: Services, history: History, step: StepState) -> StepView:
    run = history.run

    def would_count(request: type[StepRequest]) -> bool:
        by = (step.case and step.case.claimed_by) or "anyone"
        event = wrap(request(step=step.number, by=by), id="trial", source=SOURCE, run_id=run.id, time=0)
        return evolve(run, event, 0).refusal is None

    return StepView(
        id=step_id(run.id, step.number),
        state=step,
        comparison=services.histories.comparison(history, step),
        case=case_of(run, step, step.case) if step.case else None,
        can_check=would_count(CheckRequested),
        can_retry=would_count(CaseRetried),
        never_seen=was_never_seen(step),
        waiting=waiting_reason(step),
        part=None if step.rewind is None else run.parts.rewinds[step.rewind].part,
    )


def _filter(request: Request, model: type[_Filter], **defaults: object) -> _Filter:
    """A form sends its empty fields too, and a link may have gained parameters on its way."""
    given = {name: text for name in model.model_fields if (text := request.query_params.get(name, "").strip())}
    try:
        return model.model_validate({**defaults, **given})
    except ValidationError as error:
        raise InvalidInput(explain(error)) from None


def _entries(timeline: list[Entry], number: int, commands: bool) -> Slice:
    """Each read has its command, so those would double the list while adding little."""
    shown = [entry for entry in timeline if commands or entry.type not in (CommandIssued.TYPE, CommandClaimed.TYPE)]
    return _slice(shown, number, _ENTRIES_PER_PAGE)


def _slice(items: list[Any], number: int, size: int) -> Slice:
    pages = max(1, -(-len(items) // size))
    number = min(number, pages)
    return Slice(items[(number - 1) * size : number * size], number, pages)
