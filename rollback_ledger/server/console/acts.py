"""What the console's forms do. They work without the script too, by redirecting to what they changed."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from rollback_ledger.casework import Casework
from rollback_ledger.server.console.rendering import case_link, run_link, wants_page
from rollback_ledger.server.console.visitors import FormOperator, FormText
from rollback_ledger.server.services import Shared
from rollback_schemas.limits import split_step_id

router = APIRouter()

Act = Literal["claim", "release", "force-release", "comment", "resolve", "waive", "retry"]

_DONE: dict[Act, str] = {
    "claim": "is yours",
    "release": "is free again",
    "force-release": "is free again",
    "comment": "has your comment",
    "resolve": "is closed as compensated",
    "waive": "is closed as waived",
    "retry": "is being retried",
}


@router.post("/case")
def act_on_case(
    request: Request,
    session: FormOperator,
    services: Shared,
    case: FormText,
    act: Annotated[Act, Form()],
    note: FormText = "",
) -> Response:
    work = Casework(services.client, session.caller.name)
    request.state.draft = note = note.replace("\r\n", "\n")
    session.view.require_step(case)
    match act:
        case "claim":
            work.claim(case)
        case "release" | "force-release":
            work.release(case, force=act == "force-release")
        case "comment":
            work.comment(case, note)
        case "resolve":
            work.resolve(case, note)
        case "waive":
            work.waive(case, note)
        case "retry":
            work.retry(case)
    return _done(request, f"Case {case} {_DONE[act]}.", case_link(case))


@router.post("/check")
def check_step(request: Request, session: FormOperator, services: Shared, step: FormText) -> Response:
    session.view.require_step(step)
    Casework(services.client, session.caller.name).check(step)
    return _done(request, f"Asked for a new read of step {step}.", run_link(split_step_id(step)[0]))


@router.post("/rollback")
def roll_back(
    request: Request, session: FormOperator, services: Shared, run: FormText, note: FormText = ""
) -> Response:
    session.view.require_run(run)
    services.client.rollback(run, by=session.caller.name, reason=note.replace("\r\n", "\n"))
    return _done(request, f"Asked for a rollback of {run}.", run_link(run))


@router.post("/rewind")
def rewind(
    request: Request, session: FormOperator, services: Shared, run: FormText, to: FormText, note: FormText = ""
) -> Response:
    """A route of its own, so that a form that has lost its savepoint cannot undo the whole run."""
    request.state.draft = note = note.replace("\r\n", "\n")
    session.view.require_run(run)
    services.client.rewind(run, to, by=session.caller.name, reason=note)
    return _done(request, f"Asked to take {run} back to {to!r}.", run_link(run))


def _done(request: Request, message: str, page: str) -> Response:
    return RedirectResponse(page, 303) if wants_page(request) else JSONResponse({"detail": message, "page": page})
