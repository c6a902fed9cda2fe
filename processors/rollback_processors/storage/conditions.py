"""Builds a WHERE clause from the filters that were given."""

import json
from collections.abc import Mapping

Apps = frozenset[str] | None
"""`None` stands for every app."""

_AMONG_APPS = "app IN (SELECT value FROM json_each(?))"


def where(apps: Apps, filters: Mapping[str, object] | None = None) -> tuple[str, list[object]]:
    """The clause and its values. A filter whose value is `None` is left out, and a tuple holds several values."""
    every = {**(filters or {}), _AMONG_APPS: None if apps is None else json.dumps(sorted(apps))}
    used = {clause: value for clause, value in every.items() if value is not None}
    values = [part for value in used.values() for part in (value if isinstance(value, tuple) else (value,))]
    return " AND ".join(used) or "1", values
