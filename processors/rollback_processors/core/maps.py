"""A mapping whose versions share their entries, so that an event costs about the same in a long run as in a short one.

With keys made of numbers, its order depends only on the changes that made it, so a simulation can be replayed. The
libraries for this either lack wheels for new Pythons, or iterate slowly and in a random order.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any, TypeVar

K = TypeVar("K")
V = TypeVar("V")

_MOST_COPIED_WHOLE = 64
# Two primes, so that keys at any usual stride spread evenly.
_ROWS, _COLUMNS = 19, 23

_max: Callable[..., Any] = max  # Only some maps have keys with an order, which their type cannot say.


class Map(Mapping[K, V]):
    """Start from `EMPTY`. A change returns a new map, and leaves this one as it is."""

    __slots__ = ()

    @abstractmethod
    def set(self, key: K, value: V) -> "Map[K, V]": ...

    @abstractmethod
    def delete(self, key: K) -> "Map[K, V]": ...

    @abstractmethod
    def greatest(self) -> K:
        """Of its keys. It must have some, and they must have an order."""


class _Small(dict[K, V], Map[K, V]):
    __slots__ = ()

    def set(self, key: K, value: V) -> Map[K, V]:
        changed = _Small(self)
        changed[key] = value
        return changed if len(changed) <= _MOST_COPIED_WHOLE else _Large.of(changed)

    def delete(self, key: K) -> Map[K, V]:
        changed = _Small(self)
        del changed[key]
        return changed

    def greatest(self) -> K:
        greatest: K = _max(self)
        return greatest


class _Row(list[dict[K, V]]):
    """Once it is part of a map it never changes, so what is found out about it holds for every version."""

    greatest: K | None = None


class _Large(Map[K, V]):
    """A grid of small dictionaries, of which a change copies one."""

    __slots__ = ("_length", "_rows")

    def __init__(self, rows: list[_Row[K, V]], length: int) -> None:
        self._rows, self._length = rows, length

    @staticmethod
    def of(entries: Mapping[K, V]) -> Map[K, V]:
        large: Map[K, V] = _Large([_Row([{}] * _COLUMNS)] * _ROWS, 0)
        for key, value in entries.items():
            large = large.set(key, value)
        return large

    def __getitem__(self, key: K) -> V:
        code = hash(key)
        return self._rows[code % _ROWS][code % _COLUMNS][key]

    def get(self, key: K, default: Any = None) -> Any:
        code = hash(key)
        return self._rows[code % _ROWS][code % _COLUMNS].get(key, default)

    def __iter__(self) -> Iterator[K]:
        return chain.from_iterable(filter(None, chain.from_iterable(self._rows)))

    def __len__(self) -> int:
        return self._length

    def set(self, key: K, value: V) -> Map[K, V]:
        rows, cell = self._copy_path_to(key)
        length = self._length + (key not in cell)
        cell[key] = value
        return _Large(rows, length)

    def delete(self, key: K) -> Map[K, V]:
        rows, cell = self._copy_path_to(key)
        del cell[key]
        changed = _Large(rows, self._length - 1)
        return changed if self._length > _MOST_COPIED_WHOLE // 2 else _Small(changed)

    def greatest(self) -> K:
        for row in self._rows:
            if row.greatest is None:
                row.greatest = _max(chain.from_iterable(row), default=None)
        greatest: K = _max(row.greatest for row in self._rows if row.greatest is not None)
        return greatest

    def _copy_path_to(self, key: K) -> tuple[list[_Row[K, V]], dict[K, V]]:
        code, rows = hash(key), self._rows.copy()
        row = rows[code % _ROWS] = _Row(rows[code % _ROWS])
        cell = row[code % _COLUMNS] = row[code % _COLUMNS].copy()
        return rows, cell


EMPTY: Map[Any, Any] = _Small()
