"""Signing in and out, and the checks that every page and form makes."""

from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Form, HTTPException, Request
from starlette.concurrency import run_in_threadpool
from starlette.responses import RedirectResponse, Response

from rollback_ledger.casework import check_note
from rollback_ledger.server.access import READERS, Caller
from rollback_ledger.server.console.form_keys import browsers_key, check_form, is_our_form, set_cookie
from rollback_ledger.server.console.rendering import OWN_PAGE, error_page, render, wants_page
from rollback_ledger.server.ledger_view import LedgerView
from rollback_ledger.server.services import Services, Shared
from rollback_ledger.server.sessions import SESSION_COOKIE, SESSION_SECONDS, new_cookie
from rollback_ledger.server.tokens import Role
from rollback_schemas.errors import LedgerError

router = APIRouter()

FormText = Annotated[str, Form()]

_STALE_FORM = "This form was out of date, or cookies are off. Enter the token again."
_NOT_RECORDED = (
    "This browser is signed out, but the log could not be told. A copy of its cookie would work on other servers "
    "until it expires, or until the token is revoked."
)


@dataclass(frozen=True)
class Session:
    caller: Caller
    view: LedgerView
    form_key: str
    id: str | None
    """`None` on a server without tokens, where nobody signs in."""


async def _session(request: Request, services: Shared) -> Session:
    if request.method == "POST":
        request.state.draft = await _note_in(request)  # Whatever goes wrong from here, the error's page shows it.
    session = await _find_session(request, services)
    if session is not None:
        request.state.session = session
        return session
    if request.method == "GET" and wants_page(request):
        here = f"{request.scope['path']}?{request.scope['query_string'].decode(errors='replace')}".rstrip("?")
        raise HTTPException(303, "Sign in first.", {"Location": f"/sign-in?{urlencode({'then': here})}"})
    raise HTTPException(401, "You are signed out. Sign in, then try again.")


async def _note_in(request: Request) -> str:
    note = (await request.form()).get("note")
    return note.replace("\r\n", "\n") if isinstance(note, str) else ""


async def _find_session(request: Request, services: Services) -> Session | None:
    caller, visit = services.access.visitor(request.cookies.get(SESSION_COOKIE))
    if caller is None:
        return None
    services.limits.charge(caller)
    await services.readiness.try_to_catch_up()  # The last form, or a sign-out, may have gone to another server.
    if visit is None:
        return Session(caller, services.view_of(caller), browsers_key(request), None)
    if await run_in_threadpool(services.sign_outs.__contains__, visit.id):
        return None
    return Session(caller, services.view_of(caller), visit.form_key, visit.id)


Visitor = Annotated[Session, Depends(_session)]


async def _operator(request: Request, session: Visitor, form_key: FormText = "") -> Session:
    check_form(form_key, session.form_key)
    session.caller.require([Role.OPERATOR])
    check_note(request.state.draft)
    return session


FormOperator = Annotated[Session, Depends(_operator)]


@router.get("/sign-in")
async def sign_in_page(request: Request, services: Shared, then: str = "/") -> Response:
    if not services.access.has_tokens:
        return RedirectResponse("/", 303)
    return render(request, "sign_in.html", then=then, key=browsers_key(request), problem=None)


@router.post("/sign-in")
async def sign_in(
    request: Request, services: Shared, token: FormText = "", then: FormText = "/", form_key: FormText = ""
) -> Response:
    key = browsers_key(request)
    if not is_our_form(form_key, key):
        # With a form that will work. On a page with none, a reload would send the old key again, for ever.
        return render(request, "sign_in.html", 403, then=then, key=key, problem=_STALE_FORM)
    caller = services.access.caller(token.strip())
    if caller is None or not caller.may(READERS):
        problem = "That token is not known." if caller is None else "The console needs an operator's or viewer's token."
        return render(request, "sign_in.html", 403, then=then, key=key, problem=problem)
    response = RedirectResponse(then if OWN_PAGE.fullmatch(then) else "/", 303)
    set_cookie(request, response, SESSION_COOKIE, new_cookie(token.strip()), SESSION_SECONDS)
    return response


@router.post("/sign-out")
def sign_out(request: Request, session: Visitor, services: Shared, form_key: FormText = "") -> Response:
    check_form(form_key, session.form_key)
    response: Response = RedirectResponse("/sign-in", 303)
    try:
        if session.id is not None:
            services.sign_outs.add(session.id)
    except LedgerError:
        request.state.session = None
        response = error_page(request, 503, _NOT_RECORDED)
    response.delete_cookie(SESSION_COOKIE)
    return response
