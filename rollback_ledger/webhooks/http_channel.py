"""Posts one change to an endpoint."""

import asyncio
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import httpx

from rollback_ledger.subscriptions import Delivery
from rollback_ledger.webhooks.destination import Failed, Gone
from rollback_schemas.errors import InvalidInput


class Post(NamedTuple):
    url: str
    headers: dict[str, str]
    body: str


class HttpChannel:
    def __init__(self, request_for: Callable[[Delivery], Post], timeout: float, *, shares_a_rate_limit: bool) -> None:
        self._request_for, self._timeout, self._shares_a_rate_limit = request_for, timeout, shares_a_rate_limit
        try:
            self._http = httpx.AsyncClient(follow_redirects=False, timeout=None)
        except (OSError, ValueError, ImportError, httpx.InvalidURL) as error:
            raise InvalidInput(
                f"Cannot set up HTTP for webhooks ({type(error).__name__}). Check SSL_CERT_FILE and HTTPS_PROXY."
            ) from None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._http.aclose()

    async def send(self, deliveries: Sequence[Delivery]) -> None:
        [delivery] = deliveries
        url, headers, body = self._request_for(delivery)
        try:
            # One deadline for the whole exchange, and the answer's body is never read: it may be endless.
            async with (
                asyncio.timeout(self._timeout),
                self._http.stream("POST", url, content=body, headers=headers) as response,
            ):
                status, retry_after = response.status_code, response.headers.get("retry-after", "")
        except TimeoutError:
            raise Failed(f"no answer within {self._timeout:g} s") from None
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            raise Failed(repr(error)) from None
        if status == httpx.codes.GONE:
            raise Gone
        if not httpx.codes.is_success(status):
            advice = ", and redirects are not followed" if httpx.codes.is_redirect(status) else ""
            raise Failed(
                f"it answered {status}{advice}",
                float(retry_after) if retry_after.isdecimal() else 0.0,
                holds_all=self._shares_a_rate_limit and status == httpx.codes.TOO_MANY_REQUESTS,
            )
