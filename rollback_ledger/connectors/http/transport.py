"""Requests on the user's client: throttling, size limits, and whether a failed write may have happened.

All of the connector is written once, as coroutines. On a sync client they never suspend, so `complete` can run them.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import httpx

from rollback_ledger.connectors.http.credentials import credentials_in, public_url
from rollback_ledger.connectors.http.errors import HttpError
from rollback_ledger.connectors.retrying import PATIENCE_SECONDS, backoff, retry_after
from rollback_producers.clock import Clock
from rollback_producers.secrets import scrub
from rollback_schemas.limits import MAX_VALUE_BYTES, clip

MAX_BODY_BYTES = MAX_VALUE_BYTES - 1024 * 1024
"""A snapshot holds a little besides."""
_TRIES = 4
_LONGEST_EXCERPT = 300
_READS = ("GET", "PROPFIND")
# By name, since httpx2, which Starlette's TestClient is built on, has the same interface and classes of its own.
_LIBRARIES = ("httpx", "httpx2")
_NEVER_SENT = ("ConnectError", "ConnectTimeout", "PoolTimeout", "UnsupportedProtocol")
_REMEDIES = {
    401: "Check the client's credentials.",
    403: "The client needs the right to read it, as well as to write it.",
    405: "Declare the methods that the server takes, with `create_by=`, `update_by=` and the like.",
    412: "It is not as it was when it was read, so nothing was overwritten.",
    428: "The server demands a condition, but gave no ETag that it accepts.",
}


class Payload(NamedTuple):
    content: bytes
    headers: Mapping[str, str]


@dataclass(frozen=True)
class Answer:
    method: str
    url: str
    """Fit for the record."""
    status: int
    headers: Mapping[str, str]
    body: bytes
    credentials: set[str]
    retry_after: float | None

    @property
    def is_success(self) -> bool:
        return self.status in (200, 201, 202, 204, 205)

    @property
    def says_gone(self) -> bool:
        return self.status in (404, 410)

    @property
    def etag(self) -> str | None:
        return self.headers.get("ETag") or None

    @property
    def is_html(self) -> bool:
        return "html" in self.headers.get("Content-Type", "").lower()

    def error(self, problem: str = "") -> HttpError:
        if 300 <= self.status < 400:
            problem = problem or "Redirects are not followed. Check the URL, and that the client is signed in."
        parts = (f"{self.method} {self.url} was answered with {self.status}.", self._excerpt())
        refused = 400 <= self.status < 500 and self.status != 408
        return HttpError(
            " ".join(filter(None, (*parts, problem or _REMEDIES.get(self.status)))),
            status=self.status,
            retry_after=self.retry_after,
            in_doubt=self.method not in _READS and not refused,
        )

    def _excerpt(self) -> str:
        """Only of a complaint about the data. Other error pages tend to quote the request."""
        if self.status not in (400, 409, 422) or self.is_html or not self.body:
            return ""
        text = scrub(self.body[: 100 * _LONGEST_EXCERPT].decode(errors="replace"), self.credentials)
        without_queries = re.sub(r"\?[^\s\"']*=[^\s\"']*", "", text)
        return f"It said: {clip(without_queries, _LONGEST_EXCERPT)!r}."


class Transport:
    """`is_patient` waits out a short throttle here. A worker leaves that to the ledger's timers."""

    def __init__(self, client: Any, *, is_patient: bool) -> None:
        kinds = {kind.__name__ for kind in type(client).__mro__ if kind.__module__.partition(".")[0] in _LIBRARIES}
        if not kinds & {"Client", "AsyncClient"}:
            raise ValueError(f"the client must be an httpx.Client or httpx.AsyncClient, not a {type(client).__name__}")
        self.is_async = "AsyncClient" in kinds
        self.client: httpx.Client | httpx.AsyncClient = client
        self._is_patient = is_patient

    def public(self, url: str) -> str:
        return public_url(self._build("GET", url, {}, None).url)

    async def sleep(self, seconds: float, clock: Clock) -> None:
        if self.is_async:
            await clock.sleep_async(seconds)
        else:
            clock.sleep(seconds)

    async def request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        payload: Payload | None = None,
        *,
        most_bytes: int | None = None,
    ) -> Answer:
        """Any answer but a throttle or a server's error. It tries again only where that cannot do a thing twice.

        With `most_bytes`, a longer body is cut short and is no error.
        """
        is_idempotent = method not in ("POST", "PATCH") or "If-Match" in headers
        waited, tries, in_doubt = 0.0, 0, False
        while True:
            tries += 1
            try:
                answer = await self._send(self._build(method, url, headers, payload), most_bytes)
                if answer.status in (408, 429) or (answer.status >= 500 and answer.status != 501):
                    raise answer.error()
                if in_doubt and not answer.is_success:
                    raise HttpError(f"{answer.error()} An earlier try may have worked.", status=answer.status)
                return answer
            except HttpError as error:
                is_invited = error.status == 429 or (error.retry_after is not None and is_idempotent)
                may_repeat = self._is_patient and (is_invited or (method in _READS and error.status != 200))
                in_doubt = error.in_doubt = in_doubt or error.in_doubt
                pause = error.retry_after or backoff(tries)
                if error.status == 429:
                    error.retry_after = pause
                waited += pause
                if not may_repeat or tries == _TRIES or waited > PATIENCE_SECONDS:
                    raise
            await self.sleep(pause, Clock())

    def _build(self, method: str, url: str, headers: Mapping[str, str], payload: Payload | None) -> httpx.Request:
        # A server that compresses often weakens or alters its ETags too.
        headers = {"Accept-Encoding": "identity", **(payload.headers if payload else {}), **headers}
        if method in _READS:
            headers |= {"Cache-Control": "no-cache", "Pragma": "no-cache"}
        path, _, query = url.partition("?")
        # Or the client's own parameters would replace the template's.
        params = tuple(httpx.QueryParams(query).multi_items()) or None
        content = None if payload is None else payload.content
        return self.client.build_request(method, path, params=params, headers=headers, content=content)

    async def _send(self, request: httpx.Request, most_bytes: int | None) -> Answer:
        try:
            response, body = await self._exchange(request, most_bytes or MAX_BODY_BYTES)
        except Exception as error:
            # A client's event hook may call `raise_for_status`. So may its sign-in, for a request of its own.
            refusal: httpx.Response | None = getattr(error, "response", None)
            if type(error).__name__ != "HTTPStatusError" or refusal is None or refusal.url.path != request.url.path:
                # Its text is left out, since that can quote the URL or a header.
                kind = type(error).__name__
                in_doubt = request.method not in _READS and kind not in _NEVER_SENT
                raise HttpError(
                    f"{request.method} {public_url(request.url)} failed: {kind}.", in_doubt=in_doubt
                ) from None
            response, body = refusal, bytearray()
        credentials = credentials_in(request) | credentials_in(response.request)
        wait = retry_after(response) if response.status_code in (429, 503) else None
        url = public_url(request.url)
        answer = Answer(request.method, url, response.status_code, response.headers, b"", credentials, wait)
        if len(body) > MAX_BODY_BYTES:
            raise answer.error(f"Its body is past the limit of {MAX_BODY_BYTES >> 20} MiB, so it cannot be kept.")
        return replace(answer, body=bytes(body))

    async def _exchange(self, request: httpx.Request, most_bytes: int) -> tuple[httpx.Response, bytearray]:
        body = bytearray()
        sent: Any = self.client.send(request, stream=True, follow_redirects=False)
        response: httpx.Response = await sent if self.is_async else sent
        try:
            if self.is_async:
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > most_bytes:
                        break
            else:
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > most_bytes:
                        break
        finally:
            await response.aclose() if self.is_async else response.close()
        return response, body
