"""Puts the API, the console and the monitoring endpoints together."""

from collections.abc import Sequence

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from rollback_ledger.server import api, console, monitoring
from rollback_ledger.server.errors import handle_errors, respond_to
from rollback_ledger.server.exchange import Exchange
from rollback_ledger.server.guard import Guard
from rollback_ledger.server.services import Services
from rollback_schemas import exchange
from rollback_schemas.errors import LedgerError


def create_app(services: Services) -> FastAPI:
    # FastAPI's own documentation pages load their scripts from elsewhere, so the console has one instead.
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.services = services
    api.install(app)
    console.install(app)
    app.include_router(monitoring.router)
    handle_errors(app)
    return app


def guarded(app: ASGIApp, services: Services, allowed_hosts: Sequence[str]) -> ASGIApp:
    """With the thin clients' route beside the app, whose middleware would add to the time of every action."""
    for_thin_clients = Exchange(services)

    async def either(scope: Scope, receive: Receive, send: Send) -> None:
        if (scope.get("method"), scope.get("path")) != ("POST", exchange.PATH):
            return await app(scope, receive, send)
        try:
            await for_thin_clients(scope, receive, send)
        except (LedgerError, HTTPException) as error:
            await (await respond_to(Request(scope), error))(scope, receive, send)

    return Guard(either, services.access, services.limits, allowed_hosts)
