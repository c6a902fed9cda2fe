"""Gathers calls into requests, and repeats a request until it is answered or its calls' time is up."""

import random
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from msgspec import Raw
from msgspec.json import encode

from rollback_processors.transports.http.requester import Requester, TryAgain
from rollback_processors.transports.http.retrying import Health, Timeouts
from rollback_processors.transports.http.server import Server
from rollback_producers.errors import FAULTS, LedgerUnavailable
from rollback_producers.pending import Pending
from rollback_producers.threads import HandlerThreads
from rollback_schemas.errors import LedgerError
from rollback_schemas.exchange import MAX_REQUEST_BYTES, Outcome, Request

_CALLS_PER_REQUEST = 256
_BYTES_PER_REQUEST = MAX_REQUEST_BYTES // 2
_MOST_QUEUED = 100_000
_FIRST_TIMEOUT = 1.5
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5
_REQUESTS_BEFORE_LINGERING = 4
_LINGER_PER_REQUEST = 0.002


@dataclass(slots=True)
class Call:
    body: Callable[[], bytes]
    """Made for each request, since a question that is asked again has less time left to wait."""
    read: Callable[[bytes], Any]
    patience: float
    """For how long it is repeated while its requests fail."""
    waits_for: float = 0.0
    """How long the server may hold it."""
    outcome: Pending[Any] = field(default_factory=Pending)
    unanswered_since: float = field(default_factory=monotonic)


class Lane:
    """With one request at a time, its calls reach the log in their order."""

    def __init__(
        self,
        server: Server,
        health: Health,
        threads: HandlerThreads,
        *,
        of_events: bool,
        requests_at_once: int,
        first_timeout: float = _FIRST_TIMEOUT,
    ) -> None:
        self._server = server
        self._health = health
        self._threads = threads
        self._of_events = of_events
        self._most_senders = requests_at_once
        self._timeouts = Timeouts(first_timeout, server.timeout)
        self._requester = Requester(server)
        self._lock = threading.Condition(threading.Lock())
        self._queue: deque[Call] = deque()
        self._senders = 0
        self._is_gathering = False
        """A sender is about to take from the queue."""
        self._closed = threading.Event()

    def send(self, call: Call) -> Pending[Any]:
        """Never blocks."""
        with self._lock:
            if self._closed.is_set():
                raise LedgerUnavailable(f"The ledger {self._server.url} is closed. Use it inside its `with` block.")
            if len(self._queue) >= _MOST_QUEUED:
                raise LedgerUnavailable(f"{_MOST_QUEUED:,} calls are waiting for the server already. Slow down.")
            self._queue.append(call)
            self._add_sender()
        return call.outcome

    def close(self, seconds_to_finish: float = 0) -> None:
        with self._lock:
            self._lock.wait_for(lambda: not self._senders, seconds_to_finish)
            self._closed.set()
            unsent, self._queue = list(self._queue), deque()
        self._requester.close()
        _fail(unsent, self._closed_error())

    def _add_sender(self) -> None:
        if self._queue and not self._is_gathering and self._senders < self._most_senders:
            self._senders, self._is_gathering = self._senders + 1, True
            self._threads.start(self._keep_sending)

    def _keep_sending(self) -> None:
        while True:
            # Each long poll ties up a thread and a connection, so the more there are, the fuller the next must be.
            if self._senders > _REQUESTS_BEFORE_LINGERING:
                self._closed.wait(_LINGER_PER_REQUEST * self._senders)
            with self._lock:
                calls = self._take()
                self._is_gathering = False
                self._add_sender()
            unanswered = self._deliver(calls)
            with self._lock:
                if not (is_closed := self._closed.is_set()):
                    self._queue.extend(unanswered)
                    if self._queue and not self._is_gathering:
                        self._is_gathering = True
                        continue
                self._senders -= 1
                self._lock.notify_all()
            if is_closed:
                _fail(unanswered, self._closed_error())
            return

    def _take(self) -> list[Call]:
        calls: list[Call] = []
        size = 0
        while self._queue and len(calls) < _CALLS_PER_REQUEST and size < _BYTES_PER_REQUEST:
            calls.append(self._queue.popleft())
            size += len(calls[-1].body())
        return calls

    def _deliver(self, calls: list[Call]) -> list[Call]:
        """Returns those that are to be asked again."""
        timeouts, pause = 0, 0.0
        while (calls := [call for call in calls if not call.outcome.done()]) and not self._closed.is_set():
            began_at = monotonic()
            left = max(call.unanswered_since + call.patience for call in calls) - began_at
            timeout = min(self._timeouts.after(timeouts), max(left, 1.0))
            try:
                return self._request(calls, timeout)
            except TryAgain as why:
                if self._closed.is_set():
                    break
                self._health.failed(why)
                timeouts += monotonic() - began_at >= timeout
                if not pause:
                    for call in calls:  # The time that a server held a long poll before it died was no outage.
                        call.unanswered_since += min(call.waits_for, monotonic() - began_at)
                self._give_up_on_overdue(calls, why)
                # The first repeat is at once: mostly a kept connection had been closed, or one server of several died.
                self._closed.wait(why.after or random.uniform(pause / 2, pause))
                pause = min(_LONGEST_PAUSE, 2 * pause or _FIRST_PAUSE)
            except Exception as error:
                _fail(calls, error)
        return calls

    def _request(self, calls: list[Call], timeout: float) -> list[Call]:
        bodies = [Raw(call.body()) for call in calls]
        request = Request(events=bodies) if self._of_events else Request(questions=bodies)
        began_at, held_for = monotonic(), min(call.waits_for for call in calls)
        reply = self._requester.exchange(encode(request), timeout + held_for)
        if not held_for:
            self._timeouts.note_answer(monotonic() - began_at)
        self._health.worked()
        outcomes: list[Outcome | None] = [*reply.events, *reply.questions]
        unanswered = []
        for call, outcome in zip(calls, outcomes, strict=True):
            if outcome is None:
                call.unanswered_since = monotonic()
                unanswered.append(call)
            else:
                _settle(call, self._read(call, outcome))
        return unanswered

    def _read(self, call: Call, outcome: Outcome) -> object:
        if outcome.fault is not None:
            return FAULTS[outcome.fault](outcome.detail)
        try:
            return call.read(bytes(outcome.answer))
        except ValueError:
            return LedgerUnavailable(
                f"The server at {self._server.url} gave an answer that this release cannot read. Upgrade it here too."
            )

    def _give_up_on_overdue(self, calls: list[Call], why: TryAgain) -> None:
        now = monotonic()
        with self._lock:
            waiting = [*calls, *self._queue]
        for call in waiting:
            if now + why.after >= call.unanswered_since + call.patience:
                error = f"Cannot reach the server at {self._server.url}: {why}. Gave up after {call.patience:g} s."
                _fail([call], LedgerUnavailable(error))

    def _closed_error(self) -> LedgerError:
        return LedgerUnavailable(f"The ledger {self._server.url} was closed before the server answered.")


def _settle(call: Call, outcome: object) -> None:
    if isinstance(outcome, Exception):
        call.outcome.set_exception(outcome)
    else:
        call.outcome.set_result(outcome)


def _fail(calls: list[Call], error: Exception) -> None:
    for call in calls:
        _settle(call, error)
