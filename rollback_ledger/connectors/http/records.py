"""JSON records: their text, and comparing and patching them. Nothing here does I/O."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from fnmatch import fnmatchcase
from hashlib import sha256
from typing import Any

import msgspec
from pydantic import SecretStr

from rollback_producers.secrets import MASK
from rollback_schemas.errors import InvalidInput
from rollback_schemas.snapshots import without

Record = dict[str, Any]
Path = tuple[str, ...]

ABSENT: Any = object()


def decode(text: bytes) -> Any:
    return json.loads(text, parse_float=_exact_number)


def encode(value: Any, *, masked: bool = False) -> bytes:
    def plain(part: Any) -> Any:
        if isinstance(part, SecretStr):
            return MASK if masked else part.get_secret_value()
        if isinstance(part, Mapping):
            return dict(part)
        raise InvalidInput(f"`body` holds a {type(part).__name__}, which JSON cannot. Pass plain data.")

    return msgspec.json.Encoder(enc_hook=plain, decimal_format="number").encode(value)


def digest(record: Record, ignore: Collection[str]) -> str:
    """Unlike `==`, it tells `true` from `1`."""
    data = msgspec.json.Encoder(decimal_format="number", order="sorted").encode(_canonical(without(record, ignore)))
    return sha256(data).hexdigest()


def are_equal(one: Any, other: Any) -> bool:
    return one is other if one is ABSENT or other is ABSENT else digest({"": one}, ()) == digest({"": other}, ())


def are_alike(one: Any, other: Any) -> bool:
    """Allows for what servers do to a value as they store it: case, spaces, a number's type and a time's precision."""
    if are_equal(one, other):
        return True
    if not (isinstance(one, str | int | float | Decimal) and isinstance(other, str | int | float | Decimal)):
        return False
    texts = [str(value).strip() for value in (one, other)]
    with suppress(ArithmeticError):
        return one == other or Decimal(texts[0]) == Decimal(texts[1])
    with suppress(ValueError):
        first, second = (datetime.fromisoformat(text).replace(tzinfo=None) for text in texts)
        return abs((first - second).total_seconds()) < 1
    return texts[0].casefold() == texts[1].casefold()


def leaves(record: Record, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """A list counts as one value."""
    for key, value in record.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, (*path, key))
        else:
            yield (*path, key), value


def value_at(record: Any, path: Path) -> Any:
    for key in path:
        record = record.get(key, ABSENT) if isinstance(record, dict) else ABSENT
    return record


def differences(one: Any, other: Any, path: str = "") -> set[str]:
    """Spelled as `ignore` takes them."""
    if isinstance(one, dict) and isinstance(other, dict):
        pairs = [
            (one.get(key, ABSENT), other.get(key, ABSENT), f"{path}.{key}" if path else key) for key in one | other
        ]
    elif isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        pairs = [(item, counterpart, path) for item, counterpart in zip(one, other, strict=True)]
    else:
        return set() if are_equal(one, other) else {path}
    return {found for pair in pairs for found in differences(*pair)}


def merged(record: Any, patch: Any) -> Any:
    """JSON Merge Patch, as in RFC 7396."""
    if not isinstance(patch, dict):
        return patch
    kept = record if isinstance(record, dict) else {}
    changed = {key: merged(kept.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in (kept | changed).items() if patch.get(key, ABSENT) is not None}


def merge_patch(current: Any, wanted: Any) -> Any:
    """All of `wanted`, with a null for each field that it lacks. A null that is there already is left out, to stay."""
    if not (isinstance(current, dict) and isinstance(wanted, dict)):
        return wanted
    kept = {key: value for key, value in wanted.items() if value is not None or current.get(key, ABSENT) is not None}
    return dict.fromkeys(current.keys() - wanted.keys()) | {
        key: merge_patch(current.get(key), kept[key]) for key in kept
    }


def with_server_fields(wanted: Record, current: Record, ignore: Collection[str], path: str = "") -> Record:
    """A server that keeps a version in the record wants the current one back, not the old one."""
    record = {}
    for key in wanted | current:
        ours, theirs = wanted.get(key, ABSENT), current.get(key, ABSENT)
        if any(fnmatchcase(path + key, pattern) for pattern in ignore):
            record[key] = ours if theirs is ABSENT else theirs
        elif isinstance(ours, dict) and isinstance(theirs, dict):
            record[key] = with_server_fields(ours, theirs, ignore, f"{path}{key}.")
        elif ours is not ABSENT:
            record[key] = ours
    return record


def _exact_number(text: str) -> float | Decimal:
    """A restore must not round a number that has more digits than a float."""
    return float(text) if Decimal(repr(float(text))) == Decimal(text) else Decimal(text)


def _canonical(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _canonical(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
