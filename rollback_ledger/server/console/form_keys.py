"""Every form sends back a key that a foreign page cannot read."""

import hmac
import re
import secrets

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from rollback_ledger.server.sessions import FORM_COOKIE

_KEY = re.compile(r"[\w-]{43}", re.ASCII)


def browsers_key(request: Request) -> str:
    """For forms without a session. The browser keeps it in a cookie, so any server can check it."""
    key = request.cookies.get(FORM_COOKIE, "")
    if not _KEY.fullmatch(key):
        key = request.state.new_form_key = secrets.token_urlsafe(32)
    return key


def send_new_key(request: Request, response: Response) -> None:
    if key := getattr(request.state, "new_form_key", None):
        set_cookie(request, response, FORM_COOKIE, key)


def set_cookie(request: Request, response: Response, name: str, value: str, seconds: int | None = None) -> None:
    # Behind a proxy that ends TLS, only the browser knows the scheme.
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(name, value, seconds, secure=secure, httponly=True, samesite="lax")


def is_our_form(sent: str, expected: str) -> bool:
    return hmac.compare_digest(sent.encode(errors="replace"), expected.encode())


def check_form(sent: str, expected: str) -> None:
    if not is_our_form(sent, expected):
        cause = "the form is from another site or an earlier sign-in, or cookies are off"
        raise HTTPException(403, f"form_key: {cause}. Nothing was done. Open its page again, and send it from there.")
