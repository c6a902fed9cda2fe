"""Signing in and out, and the checks that every page and form makes."""

import hmac
import re
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Form, HTTPException, Request
from starlette.responses import RedirectResponse, Response

from rollback_ledger.server.access import READERS, SESSION_SECONDS, Caller, Session
from rollback_ledger.server.console.rendering import render, wants_page
from rollback_ledger.server.services import Shared
from rollback_ledger.server.tokens import Role

router = APIRouter()

FormText = Annotated[str, Form()]

_COOKIE = "rollback_ledger_session"
_OWN_PAGE = re.compile(r"/[a-z]*(\?[!-~]*)?")


async def _session(request: Request, services: Shared) -> Session:
    session = services.access.session(request.cookies.get(_COOKIE))
    if session is not None:
        request.state.session = session
        return session
    if request.method == "GET" and wants_page(request):
        here = f"{request.scope['path']}?{request.scope['query_string'].decode(errors='replace')}".rstrip("?")
        raise HTTPException(303, "Sign in first.", {"Location": f"/sign-in?{urlencode({'then': here})}"})
    raise HTTPException(401, "You are signed out. Sign in, then try again.")


Visitor = Annotated[Session, Depends(_session)]


async def _operator(session: Visitor, form_key: FormText = "") -> Caller:
    _check_form(form_key, session.form_key)
    session.caller.require([Role.OPERATOR])
    return session.caller


FormOperator = Annotated[Caller, Depends(_operator)]


@router.get("/sign-in")
async def sign_in_page(request: Request, services: Shared, then: str = "/") -> Response:
    if not services.access.has_tokens:
        return RedirectResponse("/", 303)
    return render(request, "sign_in.html", then=then, key=services.access.sign_in_key, problem=None)


@router.post("/sign-in")
async def sign_in(
    request: Request, services: Shared, token: FormText = "", then: FormText = "/", form_key: FormText = ""
) -> Response:
    access = services.access
    _check_form(form_key, access.sign_in_key)
    caller = access.caller(token.strip())
    if caller is None or not caller.may(READERS):
        problem = "That token is not known." if caller is None else "The console needs an operator's or viewer's token."
        return render(request, "sign_in.html", 403, then=then, key=access.sign_in_key, problem=problem)
    response = RedirectResponse(then if _OWN_PAGE.fullmatch(then) else "/", 303)
    # Behind a proxy that ends TLS, only the browser knows the scheme.
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(_COOKIE, access.sign_in(caller), SESSION_SECONDS, secure=secure, httponly=True, samesite="lax")
    return response


@router.post("/sign-out")
async def sign_out(request: Request, session: Visitor, services: Shared, form_key: FormText = "") -> Response:
    _check_form(form_key, session.form_key)
    services.access.sign_out(request.cookies.get(_COOKIE))
    response = RedirectResponse("/sign-in", 303)
    response.delete_cookie(_COOKIE)
    return response


def _check_form(sent: str, expected: str) -> None:
    if not hmac.compare_digest(sent.encode(errors="replace"), expected.encode()):
        raise HTTPException(403, "form_key: the form is from another site, or from before a restart. Reload the page.")
