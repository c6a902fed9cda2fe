"""Routes for runs and their steps."""

from typing import Annotated

from fastapi import APIRouter, Query

from rollback_ledger.casework import Casework
from rollback_ledger.server.api.parameters import Body, CaughtUp, Operator, Reader, ReaderOrAgent, RunId, StepId, View
from rollback_ledger.server.comparison import Comparison
from rollback_ledger.server.listings import RunFilter, RunPage
from rollback_ledger.server.services import Shared
from rollback_processors.preview import preview_of
from rollback_schemas.base import Text
from rollback_schemas.limits import split_step_id
from rollback_schemas.listings import Audit, Entry, PlannedStep
from rollback_schemas.reports import Report

router = APIRouter(tags=["Runs"])


class Rollback(Body):
    reason: Text = ""


@router.get("/runs")
def list_runs(wanted: Annotated[RunFilter, Query()], caller: Reader, view: CaughtUp) -> RunPage:
    """Newest first. Roles: viewer, operator."""
    return view.listings.runs(wanted)


@router.get("/runs/{run_id}")
def get_run(run_id: RunId, caller: ReaderOrAgent, view: CaughtUp) -> Report:
    """The run's report: its status, and each step's status and evidence. Roles: viewer, operator, agent."""
    return view.report(run_id)


@router.get("/runs/{run_id}/timeline")
def get_timeline(run_id: RunId, caller: Reader, view: CaughtUp) -> list[Entry]:
    """The run's events in words, oldest first. Roles: viewer, operator."""
    return view.masked(view.history(run_id).timeline)


@router.get("/runs/{run_id}/comparison")
def get_comparison(run_id: RunId, caller: Reader, services: Shared, view: CaughtUp) -> list[Comparison]:
    """Reported beside observed, for every step. Roles: viewer, operator."""
    history = view.history(run_id)
    steps = (history.run.steps[number] for number in sorted(history.run.steps))
    return view.masked([services.histories.comparison(history, step) for step in steps])


@router.get("/runs/{run_id}/preview")
def preview_rollback(run_id: RunId, caller: Reader, view: CaughtUp) -> list[PlannedStep]:
    """What a rollback would do, newest step first. It changes nothing. Roles: viewer, operator."""
    return view.masked(preview_of(view.tree(run_id), view.apps))


@router.post("/runs/{run_id}/rollback", status_code=202)
def request_rollback(
    run_id: RunId, caller: Operator, services: Shared, view: View, body: Rollback | None = None
) -> Report:
    """Begin a rollback, unless the run has already failed. Read the run until it settles. Role: operator."""
    view.require_run(run_id)
    services.client.rollback(run_id, by=caller.name, reason=body.reason if body else "")
    return view.report(run_id)


@router.post("/steps/{step_id}/check", status_code=202)
def check_step(step_id: StepId, caller: Operator, services: Shared, view: View) -> Comparison:
    """Have the step's real state read again. The run's comparison shows the read when it comes. Role: operator."""
    view.require_step(step_id)
    Casework(services.client, caller.name).check(step_id)
    run_id, number = split_step_id(step_id)
    history = view.history(run_id)
    return view.masked(services.histories.comparison(history, history.run.steps[number]))


@router.get("/audit")
def get_audit(caller: Reader, services: Shared, view: CaughtUp) -> Audit:
    """Tags that recent history casts doubt on. It may be a minute or so old. Roles: viewer, operator."""
    return view.audit.refresh(services.position()).result()
