"""Compares live back ends with a deep copy of them. It shares no code with the handlers, and never asks the ledger.

It does not use a back end's own `==`, which may leave out private fields such as the current folder.
"""

from collections.abc import Iterator
from random import Random
from typing import Any


def differences(was: Any, now: Any) -> list[str]:
    """The places where they differ in value, type or order."""
    return list(_compare(was, now, "state", {}))


def _compare(was: Any, now: Any, place: str, partners: dict[int, Any]) -> Iterator[str]:
    if type(was) is not type(now):
        yield place
    elif isinstance(was, Random):
        if was.getstate() != now.getstate():
            yield place
    elif not isinstance(was, dict | list) and not hasattr(was, "__dict__"):
        if was != now:
            yield place
    elif id(was) in partners:
        if partners[id(was)] is not now:
            yield place
    else:
        partners[id(was)] = now
        old, new = _parts(was), _parts(now)
        if list(old) != list(new):
            yield place
        for key in (key for key in old if key in new):
            yield from _compare(old[key], new[key], f"{place}[{key!r}]", partners)


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, list):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else vars(value)
