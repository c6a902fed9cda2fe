"""Tells a call that has come again, which is answered from the record, from a new one that has the same id."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from rollback_ledger.tools.calls import ALREADY_RAN, HELD_BACK, Dialect
from rollback_producers.action import Action
from rollback_producers.large_values import is_kept
from rollback_producers.recording import CallId
from rollback_schemas.questions import Past
from rollback_schemas.reports import Report
from rollback_schemas.vocabulary import StepStatus

_TOOL_AND_PLACE = re.compile(r".*:\d+")
_COUNTED = re.compile(r"(.*[\W_])?\d{1,2}")


class Call(NamedTuple):
    id: CallId
    action: str
    args: Mapping[str, Any]
    """As they are recorded."""

    @classmethod
    def of(cls, action: Action, args: dict[str, Any], call_id: CallId) -> "Call":
        recorded = {} if call_id.id is None else replace(action, resource=None).record_call((), args, set()).args
        return cls(call_id, action.name, recorded)


class Finished(NamedTuple):
    call: Call
    answer: Callable[[Dialect], Any]
    calls_so_far: int
    unseen: tuple[str, ...] = ()
    """Arguments whose values the record does not show."""


class Repeats:
    def __init__(self) -> None:
        self._finished: dict[str, Finished] = {}
        """The latest call with each id."""
        self._calls = 0

    def remember(self, past: Past) -> None:
        for step in past.steps:
            intent = step.intent
            if intent.call_id is None:
                continue
            self._finished.pop(intent.call_id, None)
            if step.status not in (StepStatus.APPLIED, StepStatus.DEFERRED):
                continue
            if not step.has_finished:
                result = HELD_BACK.format(tool=intent.action)
            else:
                result = ALREADY_RAN.format(tool=intent.action) if step.result is None else step.result
            call = Call(CallId(intent.call_id, intent.model_turn), intent.action, intent.args)
            unseen = (*intent.withheld, *(name for name, types in (intent.types or {}).items() if is_kept(types)))
            self._finished[intent.call_id] = Finished(call, _from_record(result), 0, unseen)

    def earlier(self, call: Call) -> Finished | None:
        """The call that this one repeats."""
        earlier = self._finished.get(call.id.id or "")
        is_repeat = earlier is not None and _is_the_same(earlier, call) and self._is_one_turn(earlier, call)
        return earlier if is_repeat else None

    def starting(self, call: Call) -> None:
        self._finished.pop(call.id.id or "", None)
        self._calls += 1

    def finished(self, call: Call, answer: Any) -> None:
        if call.id.id is not None:
            self._finished[call.id.id] = Finished(call, lambda _: answer, self._calls)

    def _is_one_turn(self, earlier: Finished, call: Call) -> bool:
        (call_id, turn), earlier_turn = call.id, earlier.call.id.model_turn
        if turn is not None and earlier_turn is not None:
            return turn == earlier_turn
        # Without the turn, an id that only says where in it the call stood is little to go by.
        if call_id == call.action or _TOOL_AND_PLACE.fullmatch(call_id or ""):
            return False
        return earlier.calls_so_far == self._calls or not _COUNTED.fullmatch(call_id or "")


def was_rewound(call: Call, past: Past, report: Report) -> bool:
    """Then its recorded answer is no longer true, even if the undo is still to come."""
    intents = (step.intent for step in reversed(past.steps))
    number = next((i.step for i in intents if (i.call_id, i.model_turn, i.action) == (*call.id, call.action)), None)
    return any(step.rewound for step in report.steps if step.number == number)


def _is_the_same(earlier: Finished, call: Call) -> bool:
    args = earlier.call.args
    if earlier.call.action != call.action or args.keys() != call.args.keys():
        return False
    return all(args[name] == value or name in earlier.unseen for name, value in call.args.items())


def _from_record(result: Any) -> Callable[[Dialect], Any]:
    return lambda dialect: dialect.answer(result)
