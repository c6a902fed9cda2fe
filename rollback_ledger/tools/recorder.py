"""Records the tool calls of one run: their class, their errors, and calls that are held back or made by others."""

import logging
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass, replace
from inspect import iscoroutine
from typing import Any

from rollback_ledger.tools.calls import (
    HELD_BACK,
    Dialect,
    MadeCall,
    ToolError,
    ToolRefused,
    fit_call_id,
    fit_name,
    off_the_loop,
)
from rollback_ledger.tools.catalog import ToolCatalog
from rollback_ledger.tools.repeats import Call, Repeats, was_rewound
from rollback_producers import lazy_work
from rollback_producers.action import Action
from rollback_producers.errors import LedgerUnavailable, NoActiveRun, NotApplied, RunLost
from rollback_producers.recording import CallId
from rollback_producers.run import Run
from rollback_producers.secrets import describe
from rollback_producers.session import Session
from rollback_producers.waiting import Waits
from rollback_schemas.errors import InvalidInput, LedgerError
from rollback_schemas.questions import Past, PastOf, ReportOf
from rollback_schemas.reports import printable

logger = logging.getLogger("rollback_ledger")

_NONE: Any = object()


@dataclass
class Attempt:
    """Runs a tool inside its step, and keeps the framework's answer, of which the step records only a part."""

    tool: str
    args: dict[str, Any]
    execute: Callable[[], Any]
    call_id: CallId
    dialect: Dialect
    is_async: bool
    started: bool = False
    answer: Any = _NONE

    is_recorded: bool = True

    def perform(self, /, **_tool_arguments_: Any) -> Any:
        self.started = True
        answer = self.execute()
        if iscoroutine(answer):
            answer.close()
            raise NotApplied(f"{self.tool} is async, so it was not run. Use `call_async`.")
        return self._take(answer)

    async def perform_async(self, /, **_tool_arguments_: Any) -> Any:
        self.started = True
        return self._take(await self.execute())

    def _take(self, answer: Any) -> Any:
        try:
            self.answer = lazy_work.finished(answer, self.tool) if self.is_recorded else answer
        except InvalidInput as error:
            raise _refusal(self.tool, error) from None
        return result_of(self.answer, self.dialect)


def result_of(answer: Any, dialect: Dialect) -> Any:
    if (error := dialect.error(answer)) is not None:
        raise ToolError(error)
    return dialect.result(answer)


class Recorder:
    def __init__(self, tools: ToolCatalog, run: Run, session: Session) -> None:
        self._tools = tools
        self._run = run
        self._session = session
        self._repeats = Repeats()
        self._failures: list[Exception] = []

    def for_sub_agent(self) -> "Recorder":
        recorder = copy(self)
        recorder._repeats = Repeats()
        return recorder

    def remember(self, past: Past) -> None:
        """Take in the calls that were made before a pause, perhaps by another process."""
        self._repeats.remember(past)

    def raise_if_failed(self) -> None:
        if self._failures:
            raise self._failures[0]

    async def call(self, attempt: Attempt) -> Any:
        """The answer for the framework. This suspends only if the attempt is async."""
        self.raise_if_failed()
        try:
            return await self._answer(attempt)
        except attempt.dialect.pauses:
            raise
        except (RunLost, LedgerUnavailable, NoActiveRun) as error:
            self._failures.append(error)
            raise
        except Exception as error:
            failure = error if attempt.started else _refusal(attempt.tool, error)
            if self._tools.fail_on_error:
                self._failures.append(failure)
            elif attempt.answer is not _NONE:
                return attempt.answer
            if failure is error:
                raise
            raise failure from error

    async def note_made(self, calls: Iterable[MadeCall], waits: Waits) -> None:
        """Nothing can be read before such a call, or refuse it, so whatever is not read-only is a true side effect."""
        for call in calls:
            tool, given = call.inner if call.inner and self._tools.tags_of(call.inner[0]) else call[:2]
            args = given if isinstance(given, dict) else {"input": given}
            if (action := self._tools.choose_after_the_fact(tool, args)) is None:
                continue
            call_id = fit_call_id(call.call_id)
            try:
                try:
                    recording = await self._run.after_the_fact(action, args, call_id, waits)
                except InvalidInput:
                    recording = await self._run.after_the_fact(replace(action, resource=None), {}, call_id, waits)
                if call.doubt is None:
                    await recording.returned(call.result, waits)
                else:
                    await recording.raised(ToolError(call.doubt), waits)
            except LedgerError as error:
                self._failures.append(error)
                raise

    async def _answer(self, attempt: Attempt) -> Any:
        choice = self._tools.choose(attempt.tool, attempt.args)
        if choice is None:
            attempt.is_recorded = False
            if attempt.is_async:
                await attempt.perform_async()
            else:
                attempt.perform()
            return attempt.answer

        args = attempt.args if choice.args is None else dict(choice.args)
        action = replace(choice.action, function=attempt.perform_async if attempt.is_async else attempt.perform)
        call = Call.of(action, args, attempt.call_id if attempt.dialect.repeats_calls else CallId())
        waits = self._session.suspending if attempt.is_async else self._session.blocking
        if (earlier := self._repeats.earlier(call)) is not None and not await self._was_rewound(earlier.call, waits):
            return earlier.answer(attempt.dialect)
        self._repeats.starting(call)
        answer = await self._record(action, args, attempt, waits, defer=choice.defer)
        self._repeats.finished(call, answer)
        return answer

    async def _was_rewound(self, call: Call, waits: Waits) -> bool:
        if not self._run.parts.rewinds:
            return False
        log, run_id = self._session.log, self._run.id
        return was_rewound(call, await log.ask(PastOf(run_id), waits), await log.ask(ReportOf(run_id), waits))

    async def _record(
        self, action: Action, args: dict[str, Any], attempt: Attempt, waits: Waits, *, defer: bool
    ) -> Any:
        call = (action, (), args, attempt.call_id)
        if defer:
            await off_the_loop(lambda: self._run.defer_action(*call), waits)
            return attempt.dialect.answer(HELD_BACK.format(tool=attempt.tool))
        if attempt.is_async:
            await self._run.perform_async(*call)
        else:
            self._run.perform(*call)
        return attempt.answer


def _refusal(tool: str, error: Exception) -> ToolRefused:
    if not isinstance(error, ToolRefused):
        why = describe(error, with_type=not isinstance(error, LedgerError | NotApplied))
        error = ToolRefused(why if why.startswith(tool) else f"{fit_name(tool)} was not run. {why}")
    logger.warning("%s", printable(str(error)))
    return error
