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


@router.post("/case")
def act_on_case(
    request: Request,
    caller: FormOperator,
    services: Shared,
    case: FormText,
    act: Annotated[Act, Form()],
    note: FormText = "",
) -> Response:
    work = Casework(services.client, caller.name)
    request.state.draft = note = note.replace("\r\n", "\n")
    do, done = {
        "claim": (lambda: work.claim(case), "is yours"),
        "release": (lambda: work.release(case), "is free again"),
        "force-release": (lambda: work.release(case, force=True), "is free again"),
        "comment": (lambda: work.comment(case, note), "has your comment"),
        "resolve": (lambda: work.resolve(case, note), "is closed as compensated"),
        "waive": (lambda: work.waive(case, note), "is closed as waived"),
        "retry": (lambda: work.retry(case), "is being retried"),
    }[act]
    do()
    return _done(request, f"Case {case} {done}.", case_link(case))


@router.post("/check")
def check_step(request: Request, caller: FormOperator, services: Shared, step: FormText) -> Response:
    Casework(services.client, caller.name).check(step)
    return _done(request, f"Asked for a new read of step {step}.", run_link(split_step_id(step)[0]))


@router.post("/rollback")
def roll_back(request: Request, caller: FormOperator, services: Shared, run: FormText, note: FormText = "") -> Response:
    services.client.rollback(run, by=caller.name, reason=note.replace("\r\n", "\n"))
    return _done(request, f"Asked for a rollback of {run}.", run_link(run))


def _done(request: Request, message: str, page: str) -> Response:
    return RedirectResponse(page, 303) if wants_page(request) else JSONResponse({"detail": message})
