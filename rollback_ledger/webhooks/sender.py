"""Posts case changes to endpoints. Each endpoint has its own subscription, which is what makes retries durable."""

import asyncio
import logging
import random
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from time import monotonic

import httpx
from pydantic_core import to_json

from rollback_ledger.subscriptions import Delivery, Subscription
from rollback_ledger.webhooks.endpoints import Endpoint
from rollback_schemas.errors import InvalidInput, LedgerError

logger = logging.getLogger("rollback_ledger")

_FIRST_RETRY_SECONDS = 1.0
_LONGEST_RETRY_SECONDS = 600.0
_SECONDS_AFTER_AN_ERROR = 5.0
_MAX_WAITING_CASES = 100
"""With this many cases waiting for a retry, the endpoint is down, and newer changes stay in the log."""


@contextmanager
def sending(url: str | None, endpoints: Sequence[Endpoint]) -> Iterator[None]:
    """Send the webhooks of the ledger at `url` in the background. What is unsent at the end goes out next time."""
    with ExitStack() as stack:
        couriers = [
            _Courier(endpoint, stack.enter_context(Subscription(f"webhook.{endpoint.name}", url)))
            for endpoint in endpoints
        ]
        # A thread and a loop for each, so that not even a hung name lookup is shared.
        for courier in couriers:
            stack.enter_context(_in_background(courier))
        yield


@contextmanager
def _in_background(courier: "_Courier") -> Iterator[None]:
    loop = asyncio.new_event_loop()
    task = loop.create_task(courier.run())
    waiting = asyncio.wait([task])
    thread = threading.Thread(
        target=loop.run_until_complete, args=(waiting,), name="rollback-ledger-webhook", daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join()
        loop.close()


@dataclass
class _Line:
    """One case's unsent changes. They go in order, and hold up no other case."""

    deliveries: deque[Delivery] = field(default_factory=deque)
    due_at: float = 0.0
    backoff: float = _FIRST_RETRY_SECONDS


class _Failed(Exception):
    def __init__(self, why: str, retry_after: float = 0.0) -> None:
        super().__init__(why)
        self.retry_after = retry_after


class _Gone(Exception):
    pass


class _Courier:
    def __init__(self, endpoint: Endpoint, subscription: Subscription) -> None:
        self._endpoint = endpoint
        self._subscription = subscription
        self._lines: dict[str, _Line] = {}
        try:
            self._http = httpx.AsyncClient(follow_redirects=False, timeout=None)
        except (OSError, ValueError, ImportError, httpx.InvalidURL) as error:
            raise InvalidInput(
                f"Cannot set up HTTP for webhooks ({type(error).__name__}). Check SSL_CERT_FILE and HTTPS_PROXY."
            ) from None

    async def run(self) -> None:
        name = self._endpoint.name
        async with self._http as http:
            while True:
                try:
                    await self._turn(http)
                except _Gone:
                    logger.error("Webhook endpoint %s answered 410 Gone. It gets nothing more until a restart.", name)
                    return
                except Exception as error:
                    logger.error(
                        "Webhooks to %s are held up: %s", name, error, exc_info=not isinstance(error, LedgerError)
                    )
                    await asyncio.sleep(_SECONDS_AFTER_AN_ERROR)

    async def _turn(self, http: httpx.AsyncClient) -> None:
        case_id = min(self._lines, key=lambda case_id: self._lines[case_id].due_at, default=None)
        wait = None if case_id is None else max(0.0, self._lines[case_id].due_at - monotonic())
        if case_id is not None and not wait:
            await self._send_first(http, case_id)
            wait = 0.0
        # Taken between any two attempts, so that a case whose requests always hang cannot starve the new ones.
        if len(self._lines) >= _MAX_WAITING_CASES:
            await asyncio.sleep(wait or 0.0)
        elif (delivery := await self._subscription.receive_async(wait)) is not None:
            await self._accept(delivery)

    async def _accept(self, delivery: Delivery) -> None:
        endpoint = self._endpoint
        if delivery.change in endpoint.events and (endpoint.since is None or delivery.time >= endpoint.since):
            self._lines.setdefault(delivery.case.id, _Line()).deliveries.append(delivery)
        else:
            await delivery.ack_async()

    async def _send_first(self, http: httpx.AsyncClient, case_id: str) -> None:
        line = self._lines[case_id]
        delivery = line.deliveries[0]
        try:
            await self._post(http, delivery)
        except _Failed as failure:
            wait = min(max(line.backoff * random.uniform(0.8, 1.2), failure.retry_after), _LONGEST_RETRY_SECONDS)
            line.due_at, line.backoff = monotonic() + wait, min(line.backoff * 2, _LONGEST_RETRY_SECONDS)
            logger.warning(
                "Webhook endpoint %s did not take case %r: %s. Trying again in %.0f s.",
                *(self._endpoint.name, case_id, failure, wait),
            )
            return
        line.deliveries.popleft()
        line.backoff = _FIRST_RETRY_SECONDS
        if not line.deliveries:
            del self._lines[case_id]
        await delivery.ack_async()

    async def _post(self, http: httpx.AsyncClient, delivery: Delivery) -> None:
        endpoint, now, message_id = self._endpoint, datetime.now(UTC), f"msg_{delivery.id}"
        body = to_json({"type": f"case.{delivery.change}", "timestamp": delivery.time, "data": delivery.case}).decode()
        headers = {
            "content-type": "application/json",
            "user-agent": "rollback-ledger",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": endpoint.sign(message_id, now, body),
        }
        try:
            # One deadline for the whole exchange, and the answer's body is never read: it may be endless.
            async with (
                asyncio.timeout(endpoint.timeout),
                http.stream("POST", endpoint.url, content=body, headers=headers) as response,
            ):
                status, retry_after = response.status_code, response.headers.get("retry-after", "")
        except TimeoutError:
            raise _Failed(f"no answer within {endpoint.timeout:g} s") from None
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            raise _Failed(repr(error)) from None
        if status == httpx.codes.GONE:
            raise _Gone
        if not httpx.codes.is_success(status):
            advice = ", and redirects are not followed" if httpx.codes.is_redirect(status) else ""
            raise _Failed(f"it answered {status}{advice}", float(retry_after) if retry_after.isdecimal() else 0.0)
