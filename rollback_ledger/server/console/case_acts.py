"""What the forms of a case do."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Request
from starlette.responses import Response

from rollback_ledger.casework import Casework
from rollback_ledger.server.console.rendering import case_link, done
from rollback_ledger.server.console.visitors import FormOperator, FormText
from rollback_ledger.server.services import Shared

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
    return done(request, f"Case {case} {_DONE[act]}.", case_link(case))
