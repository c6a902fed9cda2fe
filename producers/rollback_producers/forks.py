"""For what a forked child goes on using. A lock that another thread held at the fork is never released there."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")

_SET_UPS: WeakKeyDictionary[Any, Callable[[Any], None]] = WeakKeyDictionary()


class _CachedProperty:
    """As `functools.cached_property` is from Python 3.12. In 3.11, all instances of a class share one lock."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        self.__doc__ = function.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        value = instance.__dict__[self._function.__name__] = self._function(instance)
        return value


if TYPE_CHECKING:
    from functools import cached_property as cached_property  # noqa: TID251
else:
    cached_property = _CachedProperty


def in_each_process(owner: T, set_up: Callable[[T], None]) -> None:
    """Call `set_up(owner)` now, and again in each child that is forked while the owner lives."""
    set_up(owner)
    _SET_UPS[owner] = set_up


def _set_up_again() -> None:
    for owner, set_up in list(_SET_UPS.items()):
        set_up(owner)


os.register_at_fork(after_in_child=_set_up_again)
