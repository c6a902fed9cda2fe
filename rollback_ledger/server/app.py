"""Puts the API, the console and the monitoring endpoints together."""

from collections.abc import Sequence

from fastapi import FastAPI

from rollback_ledger.server import api, console, monitoring
from rollback_ledger.server.errors import handle_errors
from rollback_ledger.server.guard import Guard
from rollback_ledger.server.services import Services
from rollback_ledger.server.tokens import Token
from rollback_processors.backend import Backend
from rollback_processors.metrics import Metrics


def create_app(backend: Backend, metrics: Metrics, tokens: Sequence[Token], allowed_hosts: Sequence[str]) -> FastAPI:
    # FastAPI's own documentation pages load their scripts from elsewhere, so the console has one instead.
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.services = Services(backend, metrics, tokens)
    api.install(app)
    console.install(app)
    app.include_router(monitoring.router)
    handle_errors(app)
    app.add_middleware(Guard, allowed_hosts=allowed_hosts, any_address=bool(tokens))
    return app
