"""What every request passes before it is routed: its Host, its origin, its token, its rate and its size.

Every action of every agent waits for this, so it works on the raw scope.
"""

import ipaddress
import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import unquote

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, cookie_parser
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rollback_ledger.casework import Act
from rollback_ledger.server.access import Access, Caller
from rollback_ledger.server.rate_limits import RateLimits
from rollback_ledger.server.sessions import FORM_COOKIE, SESSION_COOKIE
from rollback_schemas.limits import MAX_EVENT_BYTES

_HOST = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[a-z0-9._-]+))(?::\d{1,5})?")
_ANY_HOST = ("/healthz", "/readyz")
_OPEN_API = "/api/v1/openapi.json"
_CHARGED_BY_THEIR_ROUTES = ("/api/v1/events", "/api/v1/exchange")
"""Only the body tells what these cost: a lease renewal is free."""
_BODY_LIMITS = {
    "/api/v1/bulk-rollbacks": 4 * 1024 * 1024,
    "/bulk": 1024 * 1024,
    "/api/v1/exchange": 1024 * 1024,
    "/sign-in": 32 * 1024,
    "/cases": 1024 * 1024,
    **{f"/api/v1/cases/{act}": 2 * 1024 * 1024 for act in Act},
}
_LONGEST_FORM_WITHOUT_A_SESSION = 64 * 1024
_HEADERS = [
    (b"cache-control", b"no-store"),
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        b"form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (b"referrer-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
]

_Headers = dict[bytes, bytes]


def host_name(host: str) -> str | None:
    """The name or address in a Host header, without its port."""
    match = _HOST.fullmatch(host.lower())
    return (match["address"] or match["name"].rstrip(".")) if match else None


class Guard:
    def __init__(self, app: ASGIApp, access: Access, limits: RateLimits, allowed_hosts: Iterable[str]) -> None:
        self._app = app
        self._access = access
        self._limits = limits
        self._allowed_hosts = {"localhost", *allowed_hosts}
        self._answers_to = lru_cache(maxsize=64)(self._is_our_host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers: _Headers = dict(reversed(scope["headers"]))  # The first of two counts, as it does for the routes.
        unread: list[bytes] = []
        # A client that waits to be asked for its body never sends it, and its next request would be taken for it.
        added = [*_HEADERS, (b"connection", b"close")] if b"expect" in headers else _HEADERS

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *added]
            await send(message)

        async def replay() -> Message:
            return {"type": "http.request", "body": unread.pop()} if unread else await receive()

        if b"%" in scope["raw_path"]:
            scope["path"] = _path_for_routing(scope["raw_path"])
        try:
            if self._admit(scope, headers):
                unread.append(await _read_body(receive, headers, _BODY_LIMITS.get(scope["path"], MAX_EVENT_BYTES)))
                added = _HEADERS
            else:
                unread.append(b"")
        except HTTPException as refusal:
            response = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
            return await response(scope, receive, send_with_headers)
        except ClientDisconnect:
            return None
        return await self._app(scope, replay, send_with_headers)

    def _admit(self, scope: Scope, headers: _Headers) -> bool:
        """Returns whether the body is worth reading. A form without a session is refused by its route, with a page."""
        path, writes = scope["path"], scope["method"] not in ("GET", "HEAD", "OPTIONS")
        if path not in _ANY_HOST and not self._answers_to(headers.get(b"host", b"")):
            raise HTTPException(421, "Host: this server does not answer to that name. Start it with --allow-host NAME.")
        if writes and not _is_from_our_site(headers):
            raise HTTPException(403, "Origin: a page from another site cannot change the ledger.")
        if (path.startswith("/api/") and path != _OPEN_API) or path == "/metrics":
            caller = scope["state"]["caller"] = self._caller(headers.get(b"authorization", b""))
            if path not in _CHARGED_BY_THEIR_ROUTES:
                self._limits.charge(caller)
            return True
        if not writes:
            return False
        cookies = cookie_parser(headers.get(b"cookie", b"").decode("latin-1"))
        if path == "/sign-in" or self._access.visitor(cookies.get(SESSION_COOKIE))[0] is not None:
            return True
        # A browser whose session has ended gets its note back with the refusal.
        length = int(headers.get(b"content-length", 0))
        return FORM_COOKIE in cookies and 0 < length <= _LONGEST_FORM_WITHOUT_A_SESSION

    def _caller(self, authorization: bytes) -> Caller:
        scheme, _, credentials = authorization.decode("latin-1").partition(" ")
        secret = credentials.strip() if scheme.lower() == "bearer" else ""
        caller = self._access.caller(secret)
        if caller is None:
            problem = "that token is not known" if secret else "send `Bearer` and a token"
            raise HTTPException(401, f"Authorization: {problem}.", {"WWW-Authenticate": "Bearer"})
        return caller

    def _is_our_host(self, host: bytes) -> bool:
        """Whoever owns a name can point it at this machine, and so read from it. Nobody can do so with an address."""
        name = host_name(host.decode("latin-1")) or ""
        if name in self._allowed_hosts:
            return True
        try:
            return ipaddress.ip_address(name).is_loopback or self._access.has_tokens
        except ValueError:
            return False


def _is_from_our_site(headers: _Headers) -> bool:
    """Browsers say which site caused a request. Other clients send neither header."""
    if b"sec-fetch-site" in headers:
        return headers[b"sec-fetch-site"] in (b"same-origin", b"none")
    return b"origin" not in headers or headers[b"origin"].partition(b"://")[2] == headers.get(b"host")


async def _read_body(receive: Receive, headers: _Headers, limit: int) -> bytes:
    chunks, size = [], 0
    announced = int(headers.get(b"content-length", 0))
    while size <= limit and announced <= limit:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        if size <= limit and not message.get("more_body"):
            return b"".join(chunks)
    raise HTTPException(413, f"body: the limit is {limit // 1024} KiB. Pass a reference to large data, not the data.")


def _path_for_routing(raw_path: bytes) -> str:
    """Keep an escaped slash escaped, since it belongs to an id. `api.parameters.IdInPath` finishes the decoding."""
    segments = raw_path.decode(errors="replace").split("/")
    return "/".join(unquote(segment).replace("%", "%25").replace("/", "%2F") for segment in segments)
