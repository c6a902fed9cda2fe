"""Fills placeholders such as `{args[path]}` from JSON, for next steps and policy files alike.

The syntax is that of `str.format`, except that a dot also names a key, and so never reaches a Python attribute.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from string import Formatter
from typing import Any

_FORMATTER = Formatter()
_KEY = re.compile(r"\[([^\]]*)\]|\.?([^.\[]+)")


def fields_in(template: str) -> list[str]:
    """Raises `ValueError` for a brace that has no partner."""
    return [field for _, field, _, _ in _FORMATTER.parse(template) if field is not None]


def lone_field(template: str) -> str | None:
    """The field, if the template is one plain placeholder and nothing else."""
    match list(_FORMATTER.parse(template)):
        case [("", str(field), "", None)]:
            return field
    return None


def keys_of(field: str) -> list[str]:
    return [in_brackets or bare for in_brackets, bare in _KEY.findall(field)]


def look_up(field: str, values: Mapping[str, Any], *, within_text: bool = True) -> Any:
    """Reads only the keys that the field names. Raises `LookupError` if one is not there."""
    value: Any = values
    for key in keys_of(field) or [""]:
        if isinstance(value, str) and not within_text:
            raise LookupError(field)
        try:
            value = value[int(key) if key.isdecimal() and not isinstance(value, Mapping) else key]
        except TypeError:
            raise LookupError(field) from None
    return value


def fill(template: str, values: Mapping[str, Any], *, missing: str | None = None) -> str:
    """A value that is not there is a `LookupError`. Given a text for `missing`, no value is ever an error."""
    pieces = []
    for literal, field, spec, conversion in _FORMATTER.parse(template):
        pieces.append(literal)
        if field is None:
            continue
        if missing is None:
            value = _FORMATTER.convert_field(look_up(field, values), conversion)
            pieces.append(format(value, fill(spec or "", values)))
        else:
            pieces.append(_at_best(field, values, spec or "", conversion, missing))
    return "".join(pieces)


def _at_best(field: str, values: Mapping[str, Any], spec: str, conversion: str | None, missing: str) -> str:
    try:
        value = look_up(field, values, within_text=False)
    except LookupError:
        return missing
    if value is None:
        return missing
    with suppress(ValueError, TypeError):
        return format(repr(value) if conversion == "r" else value, spec)
    return str(value)
