"""HTTP to Graph: tokens, throttling, paging, and whether a failed write may have happened."""

import json
import threading
import time
from base64 import urlsafe_b64decode
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import httpx

from rollback_ledger.connectors.graph.errors import GraphError
from rollback_ledger.connectors.graph.sign_in import SignIn
from rollback_ledger.connectors.retrying import PATIENCE_SECONDS, backoff, retry_after
from rollback_producers.forks import in_each_process
from rollback_schemas.errors import InvalidInput

_REQUEST_SECONDS = 15.0
_TRIES = 4
_MOST_PAGES = 1_000
_LONGEST_MESSAGE = 300
_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_REMEDIES = {
    401: "Check the app's credential, and that it signs in to this cloud.",
    403: "Grant the app the permission that docs/graph.md lists for this action, with admin consent.",
}


class Transport:
    """Safe across threads. It connects on first use."""

    def __init__(self, base_url: str, sign_in: SignIn, *, allow_http: bool = False) -> None:
        self._base = _checked(base_url, allow_http)
        self.base_url = str(self._base).rstrip("/")
        self._beta_url = str(httpx.URL(self.base_url).join("beta"))
        self._scope = str(self._base.join("/.default"))
        self._sign_in = sign_in
        self._quiet_until = 0.0
        in_each_process(self, Transport._start_unconnected)

    def _start_unconnected(self) -> None:
        """On its parent's connection, a child could get the answer to the parent's read."""
        self._lock = threading.Lock()
        self._client: httpx.Client | None = None

    def get(self, path: str) -> dict[str, Any]:
        return self._read(self.base_url + path)

    def items(self, path: str, *, beta: bool = False) -> Iterator[dict[str, Any]]:
        """Every item of a collection, or an error. Half a list must never pass for the whole."""
        url = self._url(path, beta)
        for _ in range(_MOST_PAGES):
            page = self._read(url)
            items = page.get("value")
            if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
                raise GraphError(f"Graph's answer to GET {path} has no list of objects in `value`.")
            yield from items
            if page.get("@odata.nextLink") is None:
                return
            url = self._own_link(page["@odata.nextLink"])
        raise GraphError(f"Graph's answer to GET {path} did not end within {_MOST_PAGES:,} pages.")

    def write(self, method: str, path: str, body: object = None, *, beta: bool = False) -> None:
        self._request(method, self._url(path, beta), body)

    def token_grants(self, permission: str) -> bool:
        """Microsoft does not promise that a token can be read, so false proves nothing."""
        token = self._token(renew=False)
        with suppress(ValueError, LookupError, TypeError):
            return permission in json.loads(urlsafe_b64decode(token.split(".")[1] + "=="))["roles"]
        return False

    def close(self) -> None:
        with self._lock:
            client, self._client = self._client, None
        if client is not None:
            client.close()

    def _url(self, path: str, beta: bool) -> str:
        return (self._beta_url if beta else self.base_url) + path

    def _read(self, url: str) -> dict[str, Any]:
        response = self._request("GET", url)
        with suppress(ValueError):
            if isinstance(body := response.json(), dict):
                return body
        raise GraphError(f"Graph's answer to GET {response.url.path} is not a JSON object.")

    def _own_link(self, link: object) -> str:
        with suppress(httpx.InvalidURL):
            if isinstance(link, str) and _origin(httpx.URL(link)) == _origin(self._base):
                return link
        raise GraphError(f"Graph's next page is not on {self._base.host}, so the token was not sent there.")

    def _request(self, method: str, url: str, body: object = None) -> httpx.Response:
        """Tries again only where that cannot carry a write out twice."""
        give_up_at = time.monotonic() + PATIENCE_SECONDS
        renew = renewed = False
        tries = 0
        while True:
            tries += 1
            self._respect_throttle(give_up_at)
            try:
                return self._send(method, url, body, renew)
            except _Transient as error:
                renew = error.status == 401 and not renewed
                renewed = renewed or renew
                if not renew:
                    self._back_off(error, tries, give_up_at)

    def _back_off(self, error: GraphError, tries: int, give_up_at: float) -> None:
        pause = error.retry_after or backoff(tries)
        if error.status == 429:
            # Throttled requests still count against the limit, so every thread holds off.
            error.retry_after = pause
            with self._lock:
                self._quiet_until = max(self._quiet_until, time.monotonic() + pause)
        if error.in_doubt or error.status == 401 or tries >= _TRIES or time.monotonic() + pause > give_up_at:
            raise GraphError(str(error), status=error.status, retry_after=error.retry_after, in_doubt=error.in_doubt)
        time.sleep(pause)

    def _respect_throttle(self, give_up_at: float) -> None:
        while (wait := self._quiet_until - time.monotonic()) > 0:
            if self._quiet_until > give_up_at:
                raise GraphError(
                    f"Graph is throttling this app for another {wait:.0f} s.", status=429, retry_after=wait
                )
            time.sleep(wait)

    def _send(self, method: str, url: str, body: object, renew: bool) -> httpx.Response:
        headers = {"Authorization": f"Bearer {self._token(renew)}"}
        writes = method != "GET"
        try:
            response = self._connection().request(method, url, json=body, headers=headers)
        except httpx.HTTPError as error:
            # Its text is left out, since that can quote the header with the token.
            message = f"{method} to Graph at {self._base.host} failed: {type(error).__name__}."
            raise _Transient(message, in_doubt=writes and not isinstance(error, _NEVER_SENT)) from None
        if response.is_success:
            return response
        status = response.status_code
        refused = response.is_client_error and status != 408
        # A write that met a 409 is not simply sent again, since what it was based on may have changed.
        passes = status in (401, 408, 429) or response.is_server_error or (status == 409 and not writes)
        kind = _Transient if passes else GraphError
        raise kind(
            _explain(response), status=status, retry_after=retry_after(response), in_doubt=writes and not refused
        )

    def _token(self, renew: bool) -> str:
        try:
            return self._sign_in(self._scope, renew=renew)
        except GraphError:
            raise
        except Exception as error:
            raise GraphError(f"Could not sign in to Graph: {type(error).__name__}: {error}") from error

    def _connection(self) -> httpx.Client:
        with self._lock:
            if self._client is None:
                # A proxy named in the environment is for the real Graph. Over plain HTTP it would see the token.
                self._client = httpx.Client(timeout=_REQUEST_SECONDS, trust_env=self._base.scheme == "https")
            return self._client


class _Transient(GraphError):
    """The same request may succeed later."""


def _checked(base_url: str, allow_http: bool) -> httpx.URL:
    try:
        url = httpx.URL(base_url)
    except (httpx.InvalidURL, TypeError):
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query or url.fragment:
        raise InvalidInput("`base_url` must be a plain address, such as https://graph.microsoft.com/v1.0.")
    if url.scheme == "http" and url.host not in _LOOPBACK and not allow_http:
        raise InvalidInput(
            f"Plain HTTP would expose the token on its way to {url.host}. Use https, or `allow_http=True`."
        )
    return url


def _origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def _explain(response: httpx.Response) -> str:
    details = ""
    with suppress(ValueError, LookupError, TypeError):
        error = response.json()["error"]
        details = f" {error['code']}: {error['message']}"[:_LONGEST_MESSAGE].rstrip(".")
    request = response.request
    parts = [f"Graph answered {request.method} {request.url.path} with {response.status_code}{details}."]
    if response.status_code in _REMEDIES:
        parts.append(_REMEDIES[response.status_code])
    if "request-id" in response.headers:
        parts.append(f"Request id: {response.headers['request-id']}.")
    return " ".join(parts)
