"""Names for the classes of recorded values. A name finds only a class of data that is loaded: nothing is imported."""

import ipaddress
import os
import re
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping
from dataclasses import is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from itertools import count
from pathlib import PosixPath, PurePosixPath, PureWindowsPath
from types import MappingProxyType
from uuid import UUID
from weakref import WeakValueDictionary

from pydantic import AnyUrl, BaseModel

SEQUENCES = (list, tuple, set, frozenset, deque)

_STANDARD: dict[str, type] = {
    kind.__name__: kind
    for kinds in (
        (str, int, float, bool, complex, bytes, bytearray, Decimal, Fraction, UUID, re.Pattern),
        (*SEQUENCES, dict, OrderedDict, Counter, defaultdict, MappingProxyType),
        (date, time, datetime, timedelta, PosixPath, PurePosixPath, PureWindowsPath),
        (ipaddress.IPv4Address, ipaddress.IPv4Network, ipaddress.IPv4Interface),
        (ipaddress.IPv6Address, ipaddress.IPv6Network, ipaddress.IPv6Interface),
    )
    for kind in kinds
}
_DATA = (BaseModel, Enum, AnyUrl, Mapping, str, int, float, *SEQUENCES)
_MAIN = "__main__"

_named: WeakValueDictionary[str, type] = WeakValueDictionary()
_naming = threading.Lock()
os.register_at_fork(before=_naming.acquire, after_in_parent=_naming.release, after_in_child=_naming.release)


def is_standard(kind: type) -> bool:
    return _STANDARD.get(kind.__name__) is kind


def name_of(kind: type) -> str:
    """Raises `TypeError` for a class that no record may name."""
    if is_standard(kind):
        return kind.__name__
    if not _holds_data(kind):
        raise TypeError(f"{kind.__name__} is not a class of data")
    name = f"{kind.__module__}:{kind.__qualname__}"
    # A factory makes many classes of one name.
    candidates = (f"{name}#{number}" if number else name for number in count())
    with _naming:
        return next(candidate for candidate in candidates if _named.setdefault(candidate, kind) is kind)


def class_named(name: str) -> type | None:
    if kind := _STANDARD.get(name) or _named.get(name):
        return kind
    module, _, qualified_name = name.partition("#")[0].partition(":")
    namesakes = [kind for kind in _loaded_classes() if kind.__qualname__ == qualified_name and _holds_data(kind)]
    found = [kind for kind in namesakes if kind.__module__ == module]
    # One process runs a file as a script, and another imports it.
    found = found or [kind for kind in namesakes if _MAIN in (module, kind.__module__)]
    if len(found) != 1:
        return None
    with _naming:
        return _named.setdefault(name, found[0])


def _holds_data(kind: type) -> bool:
    return issubclass(kind, _DATA) or is_dataclass(kind)


def _loaded_classes() -> list[type]:
    found: dict[int, type] = {}  # By identity, since a metaclass may refuse to be hashed.
    unexplored: list[type] = [object]
    while unexplored:
        children: list[type] = type.__subclasses__(unexplored.pop())
        fresh = {id(kind): kind for kind in children if id(kind) not in found}
        found |= fresh
        unexplored += fresh.values()
    return list(found.values())
