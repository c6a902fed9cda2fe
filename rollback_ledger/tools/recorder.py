"""Records the tool calls of one run: their class, their errors, replays, and calls that are held back."""

import logging
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from inspect import iscoroutine
from typing import Any, NamedTuple

from rollback_ledger.tools.calls import ALREADY_RAN, HELD_BACK, Dialect, ToolError, ToolRefused, fit_name
from rollback_ledger.tools.catalog import ToolCatalog
from rollback_processors.core import RunState
from rollback_producers.action import Action
from rollback_producers.errors import LedgerUnavailable, NoActiveRun, NotApplied, RunLost
from rollback_producers.run import Run
from rollback_producers.secrets import describe
from rollback_producers.session import Session
from rollback_schemas.errors import LedgerError
from rollback_schemas.reports import printable
from rollback_schemas.vocabulary import StepStatus

logger = logging.getLogger("rollback_ledger")

_NONE: Any = object()


class _Finished(NamedTuple):
    action: str
    args: Mapping[str, Any]
    withheld: tuple[str, ...] = ()
    answer: Any = _NONE
    """The framework's own answer, if the call was made in this invocation."""
    result: Any = _NONE

    def is_repeated_by(self, action: Action, args: dict[str, Any]) -> bool:
        if action.name != self.action or args.keys() != self.args.keys():
            return False
        return all(self.args[name] == value or name in self.withheld for name, value in _recorded(action, args).items())


@dataclass
class Attempt:
    """Runs a tool inside its step, and keeps the framework's answer, of which the step records only a part."""

    tool: str
    args: dict[str, Any]
    execute: Callable[[], Any]
    call_id: str | None
    dialect: Dialect
    is_async: bool
    started: bool = False
    answer: Any = _NONE

    def perform(self, /, **_tool_arguments_: Any) -> Any:
        self.started = True
        answer = self.execute()
        if iscoroutine(answer):
            answer.close()
            raise NotApplied(f"{self.tool} is async, so it was not run. Use `call_async`.")
        self.answer = answer
        return result_of(answer, self.dialect)

    async def perform_async(self, /, **_tool_arguments_: Any) -> Any:
        self.started = True
        self.answer = await self.execute()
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
        self._finished: dict[str, _Finished] = {}
        """The latest call with each id. Some models use the same ids in every turn."""
        self._failures: list[Exception] = []

    def for_sub_agent(self) -> "Recorder":
        recorder = copy(self)
        recorder._finished = {}
        return recorder

    def remember(self, run: RunState) -> None:
        """Take in the calls that were made before a pause, perhaps by another process."""
        for _, step in sorted(run.steps.items()):
            intent, finish = step.intent, step.finish
            if intent.call_id is None:
                continue
            self._finished.pop(intent.call_id, None)
            if step.status in (StepStatus.APPLIED, StepStatus.DEFERRED):
                if finish is None:
                    result = HELD_BACK.format(tool=intent.action)
                else:
                    result = ALREADY_RAN.format(tool=intent.action) if finish.result is None else finish.result
                self._finished[intent.call_id] = _Finished(intent.action, intent.args, intent.withheld, result=result)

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

    async def _answer(self, attempt: Attempt) -> Any:
        choice = self._tools.choose(attempt.tool, attempt.args)
        if choice is None:
            if attempt.is_async:
                await attempt.perform_async()
            else:
                attempt.perform()
            return attempt.answer

        call_id = fit_name(attempt.call_id) if attempt.call_id else None
        action = replace(choice.action, function=attempt.perform_async if attempt.is_async else attempt.perform)
        if call_id is not None:
            earlier = self._finished.get(call_id)
            if earlier is not None and earlier.is_repeated_by(action, attempt.args):
                return attempt.dialect.answer(earlier.result) if earlier.answer is _NONE else earlier.answer
            self._finished.pop(call_id, None)

        answer = await self._record(action, attempt, call_id, defer=choice.defer)
        if call_id is not None:
            self._finished[call_id] = _Finished(action.name, _recorded(action, attempt.args), answer=answer)
        return answer

    async def _record(self, action: Action, attempt: Attempt, call_id: str | None, *, defer: bool) -> Any:
        call = (action, (), attempt.args, call_id)
        if defer:
            waits = self._session.suspending if attempt.is_async else self._session.blocking
            await waits.call(lambda _: self._run.defer_action(*call), None, None)
            return attempt.dialect.answer(HELD_BACK.format(tool=attempt.tool))
        if attempt.is_async:
            await self._run.perform_async(*call)
        else:
            self._run.perform(*call)
        return attempt.answer


def _recorded(action: Action, args: dict[str, Any]) -> dict[str, Any]:
    return replace(action, resource=None).record_call((), args, set()).args


def _refusal(tool: str, error: Exception) -> ToolRefused:
    if not isinstance(error, ToolRefused):
        why = describe(error, with_type=not isinstance(error, LedgerError | NotApplied))
        error = ToolRefused(why if why.startswith(tool) else f"{fit_name(tool)} was not run. {why}")
    logger.warning("%s", printable(str(error)))
    return error
