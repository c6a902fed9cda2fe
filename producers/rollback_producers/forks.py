"""For what a forked child goes on using. A lock that another thread held at the fork is never released there."""

import functools
import os
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")

_SET_UPS: WeakKeyDictionary[Any, Callable[[Any], None]] = WeakKeyDictionary()


class cached_property(functools.cached_property[T]):  # noqa: TID251
    """As from Python 3.12. In 3.11, all instances of a class share one lock."""

    def __init__(self, func: Callable[[Any], T]) -> None:
        super().__init__(func)
        self.lock = nullcontext()


def in_each_process(owner: T, set_up: Callable[[T], None]) -> None:
    """Call `set_up(owner)` now, and again in each child that is forked while the owner lives."""
    set_up(owner)
    _SET_UPS[owner] = set_up


def _set_up_again() -> None:
    for owner, set_up in list(_SET_UPS.items()):
        set_up(owner)


os.register_at_fork(after_in_child=_set_up_again)
