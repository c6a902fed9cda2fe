"""`/healthz`, `/readyz` and `/metrics`."""

from fastapi import APIRouter, HTTPException, Response

from rollback_ledger.server.api.parameters import Reader
from rollback_ledger.server.services import Shared
from rollback_processors.metrics import CONTENT_TYPE

router = APIRouter(include_in_schema=False)


@router.api_route("/healthz", methods=["GET", "HEAD"])
async def alive() -> dict[str, str]:
    return {"status": "ok"}


@router.api_route("/readyz", methods=["GET", "HEAD"])
def ready(services: Shared) -> dict[str, str]:
    problem = services.readiness.problem()
    if problem is not None:
        # This needs no token, so the log's address stays out of it when others can call.
        raise HTTPException(503, "The server is not in step with the log." if services.access.has_tokens else problem)
    return {"status": "ok"}


@router.get("/metrics")
def metrics(caller: Reader, services: Shared) -> Response:
    if caller.apps is not None:
        raise HTTPException(403, f"Metrics cover every app, and the token {caller.name} is limited to some.")
    return Response(services.metrics.render(), media_type=CONTENT_TYPE)
