"""Recorded snapshots, which are JSON: their parts, and comparisons that leave some fields out."""

from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from typing import Any

_VALUE, _TYPES = "$value", "$types"

CAPTURED_GONE, CAPTURED_STANDING = {"captured change": "not there"}, {"captured change": "there"}
"""The only snapshots of an action that captures its own changes. What they stand for is with its connector."""


def with_types(data: Any, types: Any) -> Any:
    """A snapshot is its data, unless a Python worker needs a note of its types to restore it."""
    if types is None and not _is_wrapped(data):
        return data
    return {_VALUE: data, _TYPES: types}


def split(snapshot: Any) -> tuple[Any, Any]:
    """Its data and its types."""
    return (snapshot[_VALUE], snapshot[_TYPES]) if _is_wrapped(snapshot) else (snapshot, None)


def without(snapshot: Any, ignore: Collection[str], path: str = "") -> Any:
    """Its data, less the fields whose dotted path fits one of the globs. A list adds nothing to its items' paths."""
    data, _ = split(snapshot)
    return _without(data, ignore, path) if ignore else data


def alike(one: Any, other: Any, ignore: Collection[str]) -> bool:
    return bool(without(one, ignore) == without(other, ignore))


def leaves(snapshot: Any) -> Iterator[Any]:
    if isinstance(snapshot, dict | list | tuple):
        for item in snapshot.values() if isinstance(snapshot, dict) else snapshot:
            yield from leaves(item)
    else:
        yield snapshot


def _is_wrapped(snapshot: Any) -> bool:
    return isinstance(snapshot, dict) and snapshot.keys() == {_VALUE, _TYPES}


def _without(data: Any, ignore: Collection[str], path: str) -> Any:
    if isinstance(data, list):
        return [_without(item, ignore, path) for item in data]
    if not isinstance(data, dict):
        return data
    return {
        key: _without(value, ignore, f"{path}{key}.")
        for key, value in data.items()
        if not any(fnmatchcase(f"{path}{key}", pattern) for pattern in ignore)
    }
