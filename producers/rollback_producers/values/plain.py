"""A value as plain JSON data, which is what the log, other languages and people see of it."""

import copy
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import lru_cache
from math import isfinite
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, PydanticUserError
from pydantic_core import to_json

from rollback_producers.secrets import SECRET_TYPES, texts_in
from rollback_producers.values.classes import SEQUENCES
from rollback_schemas.building import build_adapter
from rollback_schemas.errors import LimitExceeded
from rollback_schemas.limits import MAX_NESTING, MAX_VALUE_BYTES, MAX_VALUE_PARTS

SCALARS = (str, int, float, bool, type(None))
BYTES_TAG = "$bytes"
"""Without an annotation to go by, bytes are stored as `{"$bytes": base64}`."""

_CONFIG = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", arbitrary_types_allowed=True)
_LONGEST_INTEGER_BITS = 10_000


class Adapter:
    """Pydantic's way to and from JSON for one annotation."""

    def __init__(self, annotation: Any) -> None:
        # Wrapped in a tuple because pydantic refuses a config for a bare model or dataclass.
        try:
            self._adapter = build_adapter(tuple[annotation], _CONFIG)
        except PydanticUserError:
            self._adapter = build_adapter(tuple[Any], _CONFIG)

    def dump(self, value: Any) -> Any:
        return self._adapter.dump_python((value,), mode="json", warnings=False, round_trip=True, by_alias=True)[0]

    def load(self, data: Any) -> Any:
        return self._adapter.validate_json(to_json([data]))[0]


@lru_cache(maxsize=256)
def adapter_for(kind: Any) -> Adapter:
    return Adapter(kind)


def plain(value: Any) -> Any:
    """With no annotation to go by."""
    return adapter_for(Any).dump(Preparation(set(), tag_bytes=True).visit(value))


def is_record(value: Any) -> bool:
    return isinstance(value, BaseModel) or (is_dataclass(value) and not isinstance(value, type))


def fields_of(record: Any) -> dict[str, Any]:
    if isinstance(record, BaseModel):
        declared = type(record).model_fields
        return {name: item for name, item in vars(record).items() if name in declared} | (record.model_extra or {})
    return {field.name: getattr(record, field.name) for field in fields(record)}


def with_fields(record: Any, changed: Mapping[str, Any]) -> Any:
    """A copy, also of a frozen one."""
    record = copy.copy(record)
    extra = record.model_extra or {} if isinstance(record, BaseModel) else {}
    for name, item in changed.items():
        if name in extra:
            extra[name] = item
        else:
            object.__setattr__(record, name, item)
    return record


def untagged(data: Any) -> Any:
    if isinstance(data, dict):
        if len(data) == 1 and isinstance(data.get(BYTES_TAG), str):
            with suppress(ValueError):
                return b64decode(data[BYTES_TAG], validate=True)
        return {key: untagged(item) for key, item in data.items()}
    return [untagged(item) for item in data] if isinstance(data, list) else data


class Preparation:
    """One walk over a value before it is dumped: copies it, finds secrets, and stops early at a limit."""

    def __init__(self, secrets: set[str], *, tag_bytes: bool, absolute_paths: bool = False) -> None:
        self.is_plain = True
        """All that it met is JSON data already."""
        self._secrets = secrets
        self._tag_bytes = tag_bytes
        self._absolute_paths = absolute_paths
        self._bytes_left = MAX_VALUE_BYTES
        self._parts_left = MAX_VALUE_PARTS

    def visit(self, value: Any, levels: int = MAX_NESTING) -> Any:
        kind = type(value)
        self._parts_left -= 1
        if self._parts_left < 0:
            raise _too_large(f"{MAX_VALUE_PARTS:,} parts")
        if kind is list or kind is dict:
            return self._visit_parts(value, levels - 1)
        if kind not in SCALARS:
            self.is_plain = False
        if isinstance(value, str):
            self._count_bytes(len(value))
            value.encode()  # JSON cannot hold a lone surrogate.
            return value
        if isinstance(value, int):
            if value.bit_length() > _LONGEST_INTEGER_BITS:
                raise ValueError("JSON readers refuse an integer this long")
            self._count_bytes(value.bit_length() // 3)
            return value
        if isinstance(value, float) and not isfinite(value):
            raise ValueError(f"JSON has no {value}")
        if value is None or isinstance(value, float):
            return value
        if isinstance(value, Path):
            return value.absolute() if self._absolute_paths else value
        if isinstance(value, bytes | bytearray):
            self._count_bytes(len(value))
            return {BYTES_TAG: b64encode(value).decode()} if self._tag_bytes else bytes(value)
        if isinstance(value, SECRET_TYPES):
            self._secrets.update(texts_in(value))
            return value
        if isinstance(value, Iterator):
            raise ValueError("recording an iterator would use it up")
        has_parts = isinstance(value, (*SEQUENCES, Mapping)) or is_record(value)
        return self._visit_parts(value, levels - 1) if has_parts else value

    def _count_bytes(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise _too_large(f"{MAX_VALUE_BYTES >> 20} MiB")

    def _visit_parts(self, value: Any, levels: int) -> Any:
        if levels < 0:
            raise LimitExceeded(f"is past the limit of {MAX_NESTING} levels of nesting. Flatten it.")
        if not isinstance(value, SEQUENCES):
            is_mapping = type(value) is dict or not is_record(value)
            return self._visit_mapping(value, levels) if is_mapping else self._visit_record(value, levels)
        items = [self.visit(item, levels) for item in value]
        if isinstance(value, list):
            return items
        if isinstance(value, set | frozenset):
            # Equal sets must give equal JSON in every process.
            return sorted(items, key=repr) if self._tag_bytes else type(value)(items)
        if isinstance(value, tuple):
            return value._make(items) if hasattr(value, "_make") else tuple(items)
        return items if self._tag_bytes else deque(items)

    def _visit_mapping(self, mapping: Mapping[Any, Any], levels: int) -> Any:
        for key in mapping:
            self.visit(key, levels)
            self.is_plain = self.is_plain and type(key) is str and key != BYTES_TAG
        return {key: self.visit(item, levels) for key, item in mapping.items()}

    def _visit_record(self, record: Any, levels: int) -> Any:
        tag_bytes, self._tag_bytes = self._tag_bytes, False  # Its fields have annotations of their own.
        record = with_fields(record, {name: self.visit(item, levels) for name, item in fields_of(record).items()})
        self._tag_bytes = tag_bytes
        return record


def _too_large(limit: str) -> LimitExceeded:
    return LimitExceeded(f"is past the limit of {limit}. Pass a reference to the data, not the data.")
