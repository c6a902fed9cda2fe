"""Lets `drill` take a connector's method as it takes an action."""

from collections.abc import Callable
from typing import Any, TypeVar

from rollback_producers.action import Action

DRILL_ATTRIBUTE = "__rollback_ledger_drill__"

_Method = TypeVar("_Method", bound=Callable[..., Any])


def drilled_as(plan: Callable[..., tuple[Action, dict[str, Any]]]) -> Callable[[_Method], _Method]:
    """`plan` takes what the method takes, and gives the action that does its work, with that action's arguments."""

    def mark(method: _Method) -> _Method:
        setattr(method, DRILL_ATTRIBUTE, plan)
        return method

    return mark
