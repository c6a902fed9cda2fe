"""The web console: pages rendered on the server, which one small script keeps up to date."""

from pathlib import Path

from fastapi import FastAPI
from starlette.staticfiles import StaticFiles

from rollback_ledger.server.console import (
    bulk,
    case_acts,
    case_pages,
    pages,
    resource_page,
    run_acts,
    run_list,
    run_pages,
    visitors,
)


def install(app: FastAPI) -> None:
    for module in (pages, case_pages, case_acts, run_list, run_pages, run_acts, resource_page, bulk, visitors):
        app.include_router(module.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
