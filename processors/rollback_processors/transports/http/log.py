"""The port, over a server's exchange route."""

from functools import partial
from math import inf
from time import monotonic
from typing import Any

from msgspec import Struct, structs
from msgspec.json import Decoder
from msgspec.json import encode as to_json

from rollback_processors.news.in_reports import ReportNews
from rollback_processors.transports.http.lanes import Call, Lane
from rollback_processors.transports.http.retrying import Health
from rollback_processors.transports.http.server import Server
from rollback_processors.transports.http.taking import Taking
from rollback_producers.clock import Clock
from rollback_producers.pending import Pending
from rollback_producers.ports import Log, Receipt, Taker
from rollback_producers.threads import HandlerThreads
from rollback_producers.waiting import Blocking, Waits, complete
from rollback_schemas.envelope import Event, encode
from rollback_schemas.errors import InvalidInput
from rollback_schemas.events import CommandClaimed, RunRenewed
from rollback_schemas.exchange import LONGEST_WAIT, Hello, answer_format
from rollback_schemas.limits import MAX_EVENT_BYTES
from rollback_schemas.questions import Answer, Question, Stalled, StalledSteps, Waiting
from rollback_schemas.records import replace
from rollback_schemas.reports import Report

_RECEIPT = Decoder(Receipt)
_ROOM_FOR_A_NAME = 2_000
_SECONDS_TO_CONNECT = 5.0
_SECONDS_FOR_LAST_WRITES = 2.0


class HttpLog(Log):
    def __init__(self, server: Server, hello: Hello, *, waits_for_it: bool = False) -> None:
        """`waits_for_it` is for a command that runs until it is stopped, and may be started before its server."""
        self.url = server.url
        self._timeout = server.timeout
        self._threads = HandlerThreads()
        health = Health(server.url)
        self._lane = partial(Lane, server, health, self._threads)
        self._events = self._lane(of_events=True, requests_at_once=1)
        # Apart, so that neither a backlog nor the rate limit can cost a live run or undo its lease.
        self._leases = self._lane(of_events=True, requests_at_once=4)
        self._questions = self._lane(of_events=False, requests_at_once=2)
        self._searches = self._lane(of_events=False, requests_at_once=2, first_timeout=4)
        self._waits = self._lane(of_events=False, requests_at_once=256)
        self._takings: dict[Taker, tuple[Taking, Lane]] = {}
        self._news: ReportNews | None = None
        health.is_reported = waits_for_it
        patience = inf if waits_for_it else min(server.timeout, _SECONDS_TO_CONNECT)
        try:
            greeting = self._questions.send(_call(hello, patience)).result()
        except BaseException:
            self.close()
            raise
        self.user, self.needs_a_processor = greeting
        health.is_reported = True

    def append(self, event: Event) -> Pending[Receipt]:
        body = encode(event)
        if len(body) > MAX_EVENT_BYTES - _ROOM_FOR_A_NAME:
            encode(replace(event, authid=self.user or " " * 200))  # The server adds that.
        call = Call(lambda: body, _RECEIPT.decode, self._timeout)
        if self._news is not None:
            self._news.note_sent(event, call.outcome)
        return (self._leases if isinstance(event.data, RunRenewed | CommandClaimed) else self._events).send(call)

    async def ask(self, question: Question[Answer], waits: Waits) -> Answer:
        answer: Any = Stalled([], [])
        if not (isinstance(question, StalledSteps) and question.is_routine) or self._has_heard_of_stalled_steps():
            call = _call(question, self._timeout)
            lane = self._waits if call.waits_for else self._questions if question.IS_QUICK else self._searches
            try:
                answer = await waits.result(lane.send(call))
            finally:
                call.outcome.set_result(None)  # If nobody waits any more, it is not asked again.
        if self._news is not None and isinstance(answer, Report):
            self._news.note_answer(question, answer)
        return answer  # type: ignore[no-any-return]

    def serve(self, taker: Taker) -> None:
        lane = self._lane(of_events=False, requests_at_once=1)
        taking = Taking(taker, lambda question: lane.send(_call(question, self._timeout)), self.append)
        self._takings = self._takings | {taker: (taking, lane)}

    def stop_serving(self, taker: Taker) -> None:
        if taker in self._takings:
            taking, lane = self._takings[taker]
            self._takings = {other: its for other, its in self._takings.items() if other is not taker}
            taking.stop()
            lane.close()

    def log_rollbacks(self, app: str | None = None, *, only_own: bool = False) -> None:
        """Of the runs that are not its own, it can follow only those whose undos it claims."""
        waits = Blocking(Clock(), self._threads)
        self._news = ReportNews(lambda question: complete(self.ask(question, waits)), only_own=only_own)

    def close(self) -> None:
        for taker in self._takings:
            self.stop_serving(taker)
        self._events.close(_SECONDS_FOR_LAST_WRITES)
        if self._news is not None:
            self._news.close()
        for lane in (self._leases, self._questions, self._searches, self._waits):
            lane.close()
        self._threads.close()

    def _has_heard_of_stalled_steps(self) -> bool:
        has_heard = False
        for taking, _ in self._takings.values():
            if taking.may_have_stalled_steps:
                has_heard, taking.may_have_stalled_steps = True, False
        return has_heard


def _call(question: Question[Any], patience: float) -> Call:
    body, read = _encoded(question), answer_format(type(question)).validate_json
    if not (isinstance(question, Waiting) and question.seconds):
        return Call(lambda: body, read, patience)
    seconds = min(question.seconds, LONGEST_WAIT)
    until = monotonic() + seconds
    return Call(
        lambda: to_json(structs.replace(question, seconds=max(0.0, until - monotonic()))), read, patience, seconds
    )


def _encoded(question: Struct) -> bytes:
    try:
        return to_json(question)
    except UnicodeError:
        raise InvalidInput("A name or resource holds bytes that are not text, so it cannot be sent.") from None
