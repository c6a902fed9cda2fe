"""Recorded snapshots, which are JSON: their parts, and comparisons that leave some fields out."""

from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from typing import Any


def without(snapshot: Any, ignore: Collection[str], path: str = "") -> Any:
    """Drop the fields whose dotted path fits one of the globs. A list adds nothing to its items' paths."""
    if not ignore:
        return snapshot
    if isinstance(snapshot, list):
        return [without(item, ignore, path) for item in snapshot]
    if not isinstance(snapshot, dict):
        return snapshot
    return {
        key: without(value, ignore, f"{path}{key}.")
        for key, value in snapshot.items()
        if not any(fnmatchcase(f"{path}{key}", pattern) for pattern in ignore)
    }


def alike(one: Any, other: Any, ignore: Collection[str]) -> bool:
    return bool(without(one, ignore) == without(other, ignore))


def leaves(snapshot: Any) -> Iterator[Any]:
    if isinstance(snapshot, dict | list | tuple):
        for item in snapshot.values() if isinstance(snapshot, dict) else snapshot:
            yield from leaves(item)
    else:
        yield snapshot
