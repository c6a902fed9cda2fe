"""What the forms of a case do."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Request
from starlette.responses import Response

from rollback_ledger.casework import Act, Casework, find_case
from rollback_ledger.casework.closing_reads import once_read_again, warning_for
from rollback_ledger.server.console import case_selections
from rollback_ledger.server.console.rendering import case_link, done
from rollback_ledger.server.console.visitors import FormOperator, FormText
from rollback_ledger.server.services import Shared
from rollback_producers.errors import Refusal

router = APIRouter()
router.include_router(case_selections.router)

_DONE = {
    Act.CLAIM: "is yours",
    Act.RELEASE: "is free again",
    Act.COMMENT: "has your comment",
    Act.RESOLVE: "is closed as compensated",
    Act.WAIVE: "is closed as waived",
    Act.RETRY: "is being retried",
    Act.REOPEN: "is open again",
}


@router.post("/case")
def act_on_case(
    request: Request,
    session: FormOperator,
    services: Shared,
    case: FormText,
    button: Annotated[Act | Literal["force-release"], Form(alias="act")],
    note: FormText = "",
    seen: FormText = "",
    holder: FormText = "",
) -> Response:
    """`seen` and `holder` are the case's opening and its claim, as the page showed them."""
    session.view.require_step(case)
    client, force = services.client, button == "force-release"
    if force and holder and (now := find_case(client, case).claimed_by) not in (None, holder):
        raise Refusal(f"Case {case} was not released: {now} has claimed it since.")
    act, work = Act.RELEASE if force else Act(button), Casework(client, session.caller.name)
    after = work.act(act, case, note.replace("\r\n", "\n"), force=force, seen=seen or None)
    warning = warning_for(once_read_again(client, [after])[0]) if act is Act.RESOLVE else None
    message = f"Case {case} {_DONE[act]}. {warning or ''}".strip()
    follow = case if act in (Act.RETRY, Act.RESOLVE) else None
    return done(request, message, case_link(case), warns=warning is not None, follow=follow)
