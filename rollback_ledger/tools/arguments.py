"""Reads a model's raw arguments by the tool's JSON Schema, so that they are recorded as the tool gets them."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import SecretStr

from rollback_schemas.limits import MAX_NESTING

Schema = Mapping[str, Any]


def as_received(args: Mapping[str, Any], schema: object) -> dict[str, Any]:
    """With the parameters' defaults filled in, and each value that is declared secret marked as such."""
    root = _table(schema)
    parameters = _table(root.get("properties"))
    defaults = {name: one["default"] for name, one in parameters.items() if "default" in _table(one)}
    return dict(_marked({**defaults, **args}, [root], root, MAX_NESTING))


def _marked(value: Any, schemas: list[Any], root: Schema, levels: int) -> Any:
    seen: set[int] = set()
    forms = [form for schema in schemas for form in _forms(schema, root, seen)]
    if isinstance(value, str):
        return SecretStr(value) if any(form.get("format") == "password" for form in forms) else value
    if not forms or not levels:
        return value
    if isinstance(value, list):
        return [_marked(item, [form.get("items") for form in forms], root, levels - 1) for item in value]
    if isinstance(value, dict):
        return {
            key: _marked(item, [_field(form, key) for form in forms], root, levels - 1) for key, item in value.items()
        }
    return value


def _forms(schema: object, root: Schema, seen: set[int]) -> Iterator[Schema]:
    """A schema, and those that it refers to or offers as alternatives."""
    if not isinstance(schema, Mapping) or id(schema) in seen:
        return
    seen.add(id(schema))
    yield schema
    others = [_table(root.get("$defs")).get(str(schema.get("$ref")).rpartition("/")[2])]
    for keyword in ("anyOf", "oneOf", "allOf"):
        others.extend(listed if isinstance(listed := schema.get(keyword), list) else ())
    for other in others:
        yield from _forms(other, root, seen)


def _field(schema: Schema, key: str) -> object:
    return _table(schema.get("properties")).get(key, schema.get("additionalProperties"))


def _table(value: object) -> Schema:
    return value if isinstance(value, Mapping) else {}
