"""Routes for runs and their steps."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import Field

from rollback_ledger.casework import Casework
from rollback_ledger.server.api.parameters import Body, CaughtUp, Operator, Reader, ReaderOrAgent, RunId, StepId, View
from rollback_ledger.server.comparison import Comparison
from rollback_ledger.server.listings import RunFilter, RunPage
from rollback_ledger.server.services import Shared
from rollback_schemas.base import Name, Text
from rollback_schemas.errors import InvalidInput
from rollback_schemas.limits import split_step_id
from rollback_schemas.listings import Audit, Entry, PlannedStep
from rollback_schemas.reports import Report

router = APIRouter(tags=["Runs"])

_TO = "A savepoint of a completed run. Only what came after it is undone."


class Rollback(Body):
    to: Name | None = Field(default=None, description=_TO)
    reason: Text = ""


@router.get("/runs")
def list_runs(wanted: Annotated[RunFilter, Query()], caller: Reader, view: CaughtUp) -> RunPage:
    """Those that fit all the filters, newest first. `since` and `until` go by their start. Roles: viewer, operator."""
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
def preview_rollback(
    run_id: RunId, caller: Reader, view: CaughtUp, to: Annotated[Name | None, Query(description=_TO)] = None
) -> list[PlannedStep]:
    """What a rollback would do, newest step first, children's too. It changes nothing. Roles: viewer, operator."""
    return view.preview(run_id, to)


@router.post("/runs/{run_id}/rollback", status_code=202)
def request_rollback(
    request: Request, run_id: RunId, caller: Operator, services: Shared, view: View, body: Rollback | None = None
) -> Report:
    """Begin a rollback, unless the run has already failed. Read the run until it settles.

    With `to`, the report's `rewinds` gain an entry, whose `status` tells how that part's rollback goes. Role: operator.
    """
    if "to" in request.query_params:  # The preview takes it there. Ignoring it would undo the whole run.
        raise InvalidInput("to: it belongs in the JSON body. Nothing was done.")
    view.require_run(run_id)
    body = body or Rollback()
    if body.to is None:
        services.client.rollback(run_id, by=caller.name, reason=body.reason)
    else:
        services.client.rewind(run_id, body.to, by=caller.name, reason=body.reason)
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
