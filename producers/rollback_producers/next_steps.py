"""Instructions for a person, written as templates such as `Intercept {result[tracking]}.`"""

from collections.abc import Collection
from typing import Any

from rollback_producers import placeholders
from rollback_schemas.limits import clip

_ROOTS = ("args", "result", "run_id")


def check(template: str, parameters: Collection[str]) -> None:
    """Raise `ValueError` for a template that could never be filled in."""
    for field in placeholders.fields_in(template):
        root, *path = placeholders.keys_of(field) or [""]
        if root not in _ROOTS:
            raise ValueError(f"{{{field}}} must start with args, result or run_id")
        if root == "args" and path and path[0] not in parameters:
            raise ValueError(f"{{{field}}} names no parameter; there are: {', '.join(parameters) or 'none'}")


def render(template: str, run_id: str, args: dict[str, Any], result: Any) -> str:
    """Fill in from recorded JSON, never from live objects."""
    return clip(placeholders.fill(template, {"args": args, "result": result, "run_id": run_id}, missing="(unknown)"))
