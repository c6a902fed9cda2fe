"""Instructions for a person, written as templates such as `Intercept {result[tracking]}.`"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from string import Formatter
from typing import Any

from rollback_schemas.limits import clip

_MISSING = "(unknown)"
_ROOTS = ("args", "result", "run_id")
_PART = re.compile(r"\[([^\]]*)\]|\.?([^.\[]+)")


def check(template: str, parameters: Collection[str]) -> None:
    """Raise `ValueError` for a template that could never be filled in."""
    for _, field, _, _ in Formatter().parse(template):
        if field is None:
            continue
        root, *path = list(_parts(field)) or [""]
        if root not in _ROOTS:
            raise ValueError(f"{{{field}}} must start with args, result or run_id")
        if root == "args" and path and path[0] not in parameters:
            raise ValueError(f"{{{field}}} names no parameter; there are: {', '.join(parameters) or 'none'}")


def render(template: str, run_id: str, args: dict[str, Any], result: Any) -> str:
    """Fill in from recorded JSON, never from live objects. What is missing reads as "(unknown)"."""
    values = {"args": args, "result": result, "run_id": run_id}
    pieces = []
    for literal, field, spec, conversion in Formatter().parse(template):
        pieces.append(literal)
        if field is not None:
            pieces.append(_show(_look_up(values, field), spec or "", conversion))
    return clip("".join(pieces))


def _parts(field: str) -> Iterator[str]:
    return (key or name for key, name in _PART.findall(field))


def _look_up(value: Any, field: str) -> Any:
    for part in _parts(field):
        if isinstance(value, list) and part.isdecimal() and int(part) < len(value):
            value = value[int(part)]
        else:
            value = value.get(part) if isinstance(value, dict) else None
    return value


def _show(value: Any, spec: str, conversion: str | None) -> str:
    if value is None:
        return _MISSING
    with suppress(ValueError, TypeError):
        return format(repr(value) if conversion == "r" else value, spec)
    return str(value)
