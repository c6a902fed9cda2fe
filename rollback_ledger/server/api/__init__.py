"""The JSON API."""

from fastapi import FastAPI

from rollback_ledger.server.api import bulk, cases, publishing, resources, runs
from rollback_ledger.server.api.openapi import openapi_of
from rollback_ledger.server.api.parameters import PROBLEMS

PREFIX = "/api/v1"


def install(app: FastAPI) -> None:
    for module in (publishing, runs, bulk, resources, cases):
        app.include_router(module.router, prefix=PREFIX, responses=PROBLEMS)
    app.add_api_route(f"{PREFIX}/openapi.json", lambda: openapi_of(app), include_in_schema=False)
