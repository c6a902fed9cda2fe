"""Arguments, results and snapshots to JSON, and back to their annotated types."""

import copy
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from math import isfinite
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_json

from rollback_producers.secrets import SECRET_TYPES, texts_in
from rollback_schemas.errors import InvalidInput, LimitExceeded
from rollback_schemas.limits import MAX_EVENT_BYTES, MAX_NESTING

_CONFIG = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", arbitrary_types_allowed=True)
_SCALARS = (str, int, bool, type(None))
_LONGEST_INTEGER_BITS = 10_000
_BYTES_TAG = "$bytes"
"""Without an annotation to go by, bytes are stored as `{"$bytes": base64}` so that they come back as bytes."""


class Codec:
    """For values of one annotated type."""

    def __init__(self, annotation: Any = Any) -> None:
        self._annotation = annotation
        self._untyped = annotation is Any or annotation is object
        self._built: TypeAdapter[Any] | None = None

    def encode(self, value: Any, where: str, secrets: set[str]) -> Any:
        """Return plain JSON data. The text of each secret met on the way is added to `secrets`."""
        if value is None:
            return None
        try:
            prepared = _Preparation(secrets, tag_bytes=self._untyped).visit(value, MAX_NESTING)
            if type(prepared) in _SCALARS:
                return prepared
            # Wrapped in a tuple because pydantic refuses a config for a bare model or dataclass.
            encoded = self._adapter().dump_python(
                (prepared,), mode="json", warnings=False, round_trip=True, by_alias=True
            )
            return encoded[0]
        except LimitExceeded as error:
            raise LimitExceeded(f"{where} {error}") from None
        except Exception as error:
            raise InvalidInput(
                f"{where} cannot be recorded as JSON: {error}. Use plain data or a pydantic model, "
                "or name the argument in `redact=` if no handler needs it."
            ) from None

    def decode(self, data: Any) -> Any:
        if self._untyped:
            return _untag(data)
        if type(data) is self._annotation and type(data) in _SCALARS:
            return data
        # Python does not enforce annotations, so the action may have been given something else.
        with suppress(ValidationError):
            return self._adapter().validate_json(to_json([data]))[0]
        return copy.deepcopy(data)

    def _adapter(self) -> TypeAdapter[Any]:
        if self._built is None:
            try:
                self._built = TypeAdapter(tuple[self._annotation], config=_CONFIG)  # type: ignore[name-defined]
            except PydanticUserError:
                self._built = TypeAdapter(tuple[Any], config=_CONFIG)
        return self._built


class _Preparation:
    """One walk over a value: makes paths absolute, finds secrets, and stops early at a limit."""

    def __init__(self, secrets: set[str], *, tag_bytes: bool) -> None:
        self._secrets = secrets
        self._tag_bytes = tag_bytes
        self._bytes_left = MAX_EVENT_BYTES

    def visit(self, value: Any, levels: int) -> Any:
        self._bytes_left -= len(value) + 1 if isinstance(value, str | bytes | bytearray) else 1
        if self._bytes_left < 0:
            raise LimitExceeded("is past the limit of 256 KiB an event. Pass a reference to the data, not the data.")
        if isinstance(value, str):
            value.encode()  # JSON cannot hold a lone surrogate.
            return value
        if isinstance(value, int) and value.bit_length() > _LONGEST_INTEGER_BITS:
            raise ValueError("JSON readers refuse an integer this long")
        if value is None or isinstance(value, int):
            return value
        if isinstance(value, float) and not isfinite(value):
            raise ValueError(f"JSON has no {value}")
        if isinstance(value, Path):
            return value.absolute()
        if isinstance(value, bytes | bytearray):
            return {_BYTES_TAG: b64encode(value).decode()} if self._tag_bytes else bytes(value)
        if isinstance(value, SECRET_TYPES):
            self._secrets.update(texts_in(value))
            return value
        if isinstance(value, Iterator):
            raise ValueError("recording an iterator would use it up")
        return self._visit_parts(value, levels - 1)

    def _visit_parts(self, value: Any, levels: int) -> Any:
        is_record = isinstance(value, BaseModel) or (is_dataclass(value) and not isinstance(value, type))
        if not (is_record or isinstance(value, Mapping | list | tuple | set | frozenset)):
            return value
        if levels < 0:
            raise LimitExceeded(f"is past the limit of {MAX_NESTING} levels of nesting. Flatten it.")
        if is_record:
            return self._visit_record(value, levels)
        if isinstance(value, Mapping):
            return {key: self.visit(item, levels) for key, item in value.items()}
        items = [self.visit(item, levels) for item in value]
        if isinstance(value, set | frozenset):
            # Equal sets must give equal JSON in every process.
            return sorted(items, key=repr) if self._tag_bytes else type(value)(items)
        if isinstance(value, tuple):
            return value._make(items) if hasattr(value, "_make") else tuple(items)
        return items

    def _visit_record(self, record: Any, levels: int) -> Any:
        tag_bytes, self._tag_bytes = self._tag_bytes, False  # Its fields have annotations of their own.
        if isinstance(record, BaseModel):
            record = record.model_copy(update={name: self.visit(item, levels) for name, item in record})
        else:
            record = copy.copy(record)
            for field in fields(record):
                object.__setattr__(record, field.name, self.visit(getattr(record, field.name), levels))
        self._tag_bytes = tag_bytes
        return record


def _untag(data: Any) -> Any:
    if isinstance(data, dict):
        if len(data) == 1 and isinstance(data.get(_BYTES_TAG), str):
            with suppress(ValueError):
                return b64decode(data[_BYTES_TAG], validate=True)
        return {key: _untag(item) for key, item in data.items()}
    return [_untag(item) for item in data] if isinstance(data, list) else data
