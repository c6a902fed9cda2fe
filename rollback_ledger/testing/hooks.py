"""Runs a test's own code just inside an action's step."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

from rollback_producers.action import Action

Hook = Callable[[], None]


def with_hooks(action: Action, *, before: Hook, after: Hook = lambda: None) -> Action:
    """`before` runs once the intent is recorded, and `after` before the result is, even if the action raised."""

    @wraps(action.function)
    def call(*args: Any, **kwargs: Any) -> Any:
        before()
        try:
            return action.function(*args, **kwargs)
        finally:
            after()

    @wraps(action.function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        before()
        try:
            return await action.function(*args, **kwargs)
        finally:
            after()

    return replace(action, function=call_async if inspect.iscoroutinefunction(action.function) else call)
