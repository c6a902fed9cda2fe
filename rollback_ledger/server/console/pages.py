"""The pages about the ledger as a whole."""

import time
from typing import Any

from fastapi import APIRouter, Request
from starlette.responses import Response

from rollback_ledger.server.api.openapi import openapi_of
from rollback_ledger.server.console.paging import PATIENCE_SECONDS, render_page
from rollback_ledger.server.console.visitors import Visitor
from rollback_ledger.server.overview import CONFIRM_BOUNDS
from rollback_ledger.server.services import Shared

router = APIRouter()

_SECONDS_BETWEEN_BLIND_UPDATES = 2


@router.get("/live")
def live(session: Visitor, services: Shared) -> dict[str, object]:
    """The script asks this often, and fetches its page again only when the position has moved."""
    problem = services.readiness.last_problem()
    if session.view.apps is not None:
        # The real position would tell how busy the other apps are.
        return {"position": int(time.time() // _SECONDS_BETWEEN_BLIND_UPDATES), "problem": problem}
    return {"position": services.position(), "problem": problem}


@router.get("/overview")
def overview(request: Request, session: Visitor, services: Shared) -> Response:
    totals = session.view.overview.get(services.position(), PATIENCE_SECONDS)
    held = session.view.held_actions()
    return render_page(request, session, services, "overview.html", totals=totals, held=held, bounds=CONFIRM_BOUNDS)


@router.get("/audit")
def audit(request: Request, session: Visitor, services: Shared) -> Response:
    return render_page(
        request, session, services, "audit.html", audit=session.view.audit.get(services.position(), PATIENCE_SECONDS)
    )


@router.get("/reference")
def reference(request: Request, session: Visitor, services: Shared) -> Response:
    api = openapi_of(request.app)
    groups: dict[str, list[tuple[str, str, dict[str, Any]]]] = {}
    for path, operations in api["paths"].items():
        for method, operation in operations.items():
            groups.setdefault(operation["tags"][0], []).append((method, path, operation))
    return render_page(
        request, session, services, "reference.html", groups=groups, schemas=api["components"]["schemas"]
    )
