"""Takes a batch of calls, and replies with their outcomes. Every action waits for this, so it is plain ASGI."""

import asyncio
from collections.abc import Awaitable
from functools import reduce
from operator import or_
from typing import Any

from msgspec import DecodeError, Raw, structs
from msgspec.json import Decoder, encode
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from rollback_ledger.server.access import Caller
from rollback_ledger.server.exchange.appending import append_all, read_event, renews_a_lease
from rollback_ledger.server.exchange.handout import Handout
from rollback_ledger.server.exchange.rights import QUESTIONS, check_question
from rollback_ledger.server.exchange.subscribers import Subscribers
from rollback_ledger.server.masking import may_name_a_step
from rollback_ledger.server.services import Services
from rollback_producers.errors import FAULTS
from rollback_schemas.bulk import PreviewOfBulk
from rollback_schemas.errors import InvalidInput, LedgerError
from rollback_schemas.exchange import (
    LONGEST_WAIT,
    Greeting,
    Hello,
    NextCommands,
    Outcome,
    Reply,
    Request,
    answer_format,
)
from rollback_schemas.limits import clip
from rollback_schemas.questions import (
    CaseOf,
    CasesAt,
    PreviewOf,
    PreviewOfRewind,
    Question,
    ReportOf,
    ReportOfPart,
    ReportOnceSettled,
    TimelineOf,
    Waiting,
)
from rollback_schemas.subscriptions import HoldSubscription, NextChanges, ReleaseSubscription

_REQUEST = Decoder(Request)
_QUESTION: Decoder[Question[Any]] = Decoder(reduce(or_, QUESTIONS))
_WITH_REASONS = (
    ReportOf
    | ReportOfPart
    | ReportOnceSettled
    | TimelineOf
    | PreviewOf
    | PreviewOfRewind
    | PreviewOfBulk
    | CaseOf
    | CasesAt
    | NextChanges
)
_FAULTS = tuple(FAULTS.values())


class Exchange:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._handout = Handout(services.log, services.waits)
        self._subscribers = Subscribers(services.log.case_queue, services.waits)
        self._stopping: asyncio.Future[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """If the log cannot be reached, the whole request gets a 503, and the client repeats it."""
        services, caller = self._services, scope["state"]["caller"]
        try:
            request = _REQUEST.decode((await receive())["body"])
        except (DecodeError, UnicodeError, RecursionError) as error:
            raise InvalidInput(f"body: {error}.") from None
        events = [read_event(body, caller) for body in request.events]
        services.limits.charge(caller, len(request.questions) + len(events) - sum(map(renews_a_lease, events)))
        receipts = await append_all(events, caller, services)
        reply = Reply(
            [_fault(each) if isinstance(each, LedgerError) else Outcome(Raw(encode(each))) for each in receipts],
            await self._answer_all([_read_question(body) for body in request.questions], caller, receive),
        )
        if request.questions and not services.access.still_admits(caller):
            raise HTTPException(401, "Authorization: that token has just been revoked.", {"WWW-Authenticate": "Bearer"})
        await Response(encode(reply), media_type="application/json")(scope, receive, send)

    async def _answer_all(
        self, questions: list[Question[Any] | InvalidInput], caller: Caller, receive: Receive
    ) -> list[Outcome | None]:
        may_wait = [isinstance(question, Waiting) and question.seconds > 0 for question in questions]
        if len(questions) <= 1 and not any(may_wait):
            return [await self._outcome(question, caller) for question in questions]
        tasks = [asyncio.create_task(self._outcome(question, caller)) for question in questions]
        try:
            if prompt := [task for task, waits in zip(tasks, may_wait, strict=True) if not waits]:
                await asyncio.wait(prompt)
            else:
                await self._until_one_ends(tasks, receive())
        finally:
            ended = [not task.cancel() for task in tasks]
        # All are looked at first, or asyncio would log each further error of the same outage.
        errors = [task.exception() for task, has_ended in zip(tasks, ended, strict=True) if has_ended]
        for error in filter(None, errors):
            raise error
        return [task.result() if has_ended else None for task, has_ended in zip(tasks, ended, strict=True)]

    async def _until_one_ends(self, tasks: list[asyncio.Task[Outcome]], disconnect: Awaitable[Any]) -> None:
        """Or until the client has gone, or the server stops."""
        self._stopping = self._stopping or asyncio.wrap_future(self._services.stopping)
        gone = asyncio.ensure_future(disconnect)
        try:
            await asyncio.wait([*tasks, gone, self._stopping], return_when=asyncio.FIRST_COMPLETED)
        finally:
            gone.cancel()
        if self._stopping.done() and not any(task.done() for task in tasks):
            raise HTTPException(503, "The server is stopping.")

    async def _outcome(self, question: Question[Any] | InvalidInput, caller: Caller) -> Outcome:
        if isinstance(question, InvalidInput):
            return _fault(question)
        try:
            answer = await self._answer(question, caller)
        except _FAULTS as error:
            return _fault(error)
        as_json = answer_format(type(question)).dump_json
        body = as_json(answer)
        if isinstance(question, _WITH_REASONS) and may_name_a_step(body):
            # A worker that may see every app can have named another's step in its reasons.
            body = as_json(self._services.view_of(caller).masked(answer))
        return Outcome(Raw(body))

    async def _answer(self, question: Question[Any], caller: Caller) -> Any:
        services = self._services
        check_question(question, caller)
        match question:
            case Hello():
                return Greeting(caller.role and caller.name, services.log.needs_a_processor)
            case NextCommands():
                return await self._handout.next_commands(question)
            case NextChanges():
                return await self._subscribers.next_changes(question, caller.apps)
            case HoldSubscription():
                return await self._subscribers.hold(question, caller.apps)
            case ReleaseSubscription():
                return await self._subscribers.release(question, caller.apps)
        if (run_id := getattr(question, "run_id", None)) is not None:
            await services.run_apps.require(caller, run_id, services.waits)
        return await services.log.ask(question, services.waits, caller.apps)


def _read_question(body: Raw) -> Question[Any] | InvalidInput:
    try:
        question = _QUESTION.decode(body)
    except (DecodeError, UnicodeError, RecursionError) as error:
        return InvalidInput(f"The server cannot read a question: {error}. It may be older than this client.")
    if isinstance(question, Waiting) and question.seconds > LONGEST_WAIT:
        return structs.replace(question, seconds=LONGEST_WAIT)
    return question


def _fault(error: LedgerError) -> Outcome:
    name: Any = next(name for name, kind in FAULTS.items() if isinstance(error, kind))
    return Outcome(fault=name, detail=clip(str(error)))
