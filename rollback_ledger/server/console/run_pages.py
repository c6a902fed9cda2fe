"""The pages of one run. Ids travel in the query, where a browser leaves `/` and `..` alone."""

from bisect import bisect_left
from typing import Annotated

from fastapi import APIRouter, Query, Request
from starlette.responses import Response

from rollback_ledger.server.console.open_cases import hidden_children_in_need, open_cases
from rollback_ledger.server.console.outline import has_outline, not_covered, rows_around, rows_of
from rollback_ledger.server.console.paging import PageNumber, entries_of, render_page, slice_of
from rollback_ledger.server.console.step_views import step_view
from rollback_ledger.server.console.visitors import Visitor
from rollback_ledger.server.services import Shared

router = APIRouter()

_CASES_PER_PAGE = 10
_STEPS_PER_PAGE = 50
_ROWS_PER_PAGE = 100


@router.get("/run")
def run(
    request: Request,
    session: Visitor,
    services: Shared,
    id: str,
    step: int = 0,
    steps: Annotated[int | None, Query(ge=1)] = None,
    cases: PageNumber = 1,
    rows: PageNumber = 1,
    events: PageNumber = 1,
    commands: bool = False,
    needs_reason: bool = False,
) -> Response:
    """Without a page of `steps`, it shows the one that has `step`."""
    tree, history, apps = session.view.tree(id), session.view.history(id), session.view.apps
    in_order = sorted(history.run.steps)
    numbers = slice_of(in_order, steps or bisect_left(in_order, step) // _STEPS_PER_PAGE + 1, _STEPS_PER_PAGE)
    outline = list(rows_of(tree, apps)) if has_outline(tree.run) else []
    shown = slice_of(outline, rows, _ROWS_PER_PAGE)
    all_open = open_cases(tree, apps)
    urgent = slice_of(all_open, cases, _CASES_PER_PAGE)
    mismatches = (services.histories.mismatch(history, history.run.steps[number]) for number in in_order)
    traceparent = tree.run.agent.traceparent
    return render_page(
        request,
        session,
        services,
        "run.html",
        run=tree.run,
        labels=session.view.labels(id),
        trace_id=traceparent and traceparent.split("-")[1],
        open_count=len(all_open),
        cases=urgent._replace(items=[step_view(services, *session.view.history_of_case(c.id)) for c in urgent.items]),
        hidden_children=hidden_children_in_need(tree, apps),
        mismatches=[found for found in mismatches if found and found.step not in history.run.sets.open_cases],
        rows=shown,
        rows_around=rows_around(outline, (shown.number - 1) * _ROWS_PER_PAGE) if outline else [],
        not_covered=not_covered(tree, apps),
        steps=numbers._replace(items=[step_view(services, history, history.run.steps[n]) for n in numbers.items]),
        entries=entries_of(history.timeline, events, commands),
        commands=commands,
        preview=None if tree.run.failed else session.view.preview(id),
        needs_reason=needs_reason,
    )


@router.get("/rewind")
def rewind(
    request: Request, session: Visitor, services: Shared, id: str, to: str, needs_reason: bool = False
) -> Response:
    to, tree, apps = to.strip(), session.view.tree(id), session.view.apps
    preview = session.view.preview(id, to)
    left_alone = not_covered(tree, apps, after=tree.run.parts.savepoints[to].mark.place)
    return render_page(
        request,
        session,
        services,
        "rewind.html",
        run=tree.run,
        to=to,
        preview=preview,
        not_covered=left_alone,
        needs_reason=needs_reason,
    )
