"""What the forms of a run do."""

from fastapi import APIRouter, Request
from starlette.responses import Response

from rollback_ledger.casework import Casework
from rollback_ledger.server.console.rendering import done, run_link
from rollback_ledger.server.console.visitors import FormOperator, FormText
from rollback_ledger.server.services import Shared
from rollback_schemas.limits import split_step_id

router = APIRouter()


@router.post("/check")
def check_step(request: Request, session: FormOperator, services: Shared, step: FormText) -> Response:
    session.view.require_step(step)
    Casework(services.client, session.caller.name).check(step)
    return done(request, f"Asked for a new read of step {step}.", run_link(split_step_id(step)[0]))


@router.post("/rollback")
def roll_back(
    request: Request, session: FormOperator, services: Shared, run: FormText, note: FormText = ""
) -> Response:
    session.view.require_run(run)
    services.client.rollback(run, by=session.caller.name, reason=note.replace("\r\n", "\n"))
    return done(request, f"Asked for a rollback of {run}.", run_link(run))


@router.post("/rewind")
def rewind(
    request: Request, session: FormOperator, services: Shared, run: FormText, to: FormText, note: FormText = ""
) -> Response:
    """A route of its own, so that a form that has lost its savepoint cannot undo the whole run."""
    request.state.draft = note = note.replace("\r\n", "\n")
    session.view.require_run(run)
    services.client.rewind(run, to, by=session.caller.name, reason=note)
    return done(request, f"Asked to take {run} back to {to!r}.", run_link(run))
