"""What every request passes before it is routed: its Host, its origin and its size."""

import ipaddress
import re
from collections.abc import Iterable
from urllib.parse import unquote

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rollback_schemas.limits import MAX_EVENT_BYTES

_HOST = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[a-z0-9._-]+))(?::\d{1,5})?")
_ANY_HOST = ("/healthz", "/readyz")
_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


def host_name(host: str) -> str | None:
    """The name or address in a Host header, without its port."""
    match = _HOST.fullmatch(host.lower())
    return (match["address"] or match["name"].rstrip(".")) if match else None


class Guard:
    def __init__(self, app: ASGIApp, allowed_hosts: Iterable[str], any_address: bool) -> None:
        self._app = app
        self._allowed_hosts = {"localhost", *allowed_hosts}
        self._any_address = any_address

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        try:
            if scope["path"] not in _ANY_HOST:
                self._check_host(request.headers.get("host", ""))
            if request.method not in ("GET", "HEAD", "OPTIONS"):
                _check_origin(request.headers)
            unread = [await _read_body(request)]
        except HTTPException as refusal:
            response = JSONResponse({"detail": refusal.detail}, refusal.status_code)
            return await response(scope, receive, send_with_headers)
        except ClientDisconnect:
            return None

        async def replay() -> Message:
            return {"type": "http.request", "body": unread.pop()} if unread else await receive()

        return await self._app({**scope, "path": _path_for_routing(scope)}, replay, send_with_headers)

    def _check_host(self, host: str) -> None:
        """Whoever owns a name can point it at this machine, and so read from it. Nobody can do so with an address."""
        name = host_name(host) or ""
        try:
            allowed = ipaddress.ip_address(name).is_loopback or self._any_address
        except ValueError:
            allowed = False
        if not allowed and name not in self._allowed_hosts:
            raise HTTPException(421, "Host: this server does not answer to that name. Start it with --allow-host NAME.")


def _check_origin(headers: Headers) -> None:
    """Browsers say which site caused a request. Other clients send neither header."""
    if "sec-fetch-site" in headers:
        ours = headers["sec-fetch-site"] in ("same-origin", "none")
    else:
        ours = "origin" not in headers or headers["origin"].partition("://")[2] == headers.get("host")
    if not ours:
        raise HTTPException(403, "Origin: a page from another site cannot change the ledger.")


async def _read_body(request: Request) -> bytes:
    too_large = HTTPException(413, "body: the limit is 256 KiB. Pass a reference to large data, not the data.")
    if int(request.headers.get("content-length", 0)) > MAX_EVENT_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_EVENT_BYTES:
            raise too_large
    return bytes(body)


def _path_for_routing(scope: Scope) -> str:
    """Keep an escaped slash escaped, since it belongs to an id. `api.parameters.IdInPath` finishes the decoding."""
    segments = scope["raw_path"].decode(errors="replace").split("/")
    return "/".join(unquote(segment).replace("%", "%25").replace("/", "%2F") for segment in segments)
