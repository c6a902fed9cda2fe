"""Which errors each route can answer with. That follows from what it takes, so a new route needs no entry here."""

from collections.abc import Iterator
from typing import Any

from rollback_ledger.server.api.parameters import PROBLEMS

_Schema = dict[str, Any]

_OF_EVERY_ROUTE = (401, 403, 421, 429, 503)
_LOOKED_UP = {"run_ids": "run", "name": "resource"}
"""Required fields that name something in the ledger, as an id in a path does."""


def keep_own_problems(method: str, operation: _Schema, schemas: _Schema) -> None:
    """Every route starts with all of `PROBLEMS`. One that it describes in its own words stays as it is."""
    own, responses = dict(_problems(method, operation, schemas)), operation["responses"]
    for status, problem in PROBLEMS.items():
        if responses[str(status)]["description"] == problem["description"]:
            if status in own:
                responses[str(status)]["description"] = own[status] or problem["description"]
            else:
                del responses[str(status)]
    operation["responses"] = dict(sorted(responses.items()))


def _problems(method: str, operation: _Schema, schemas: _Schema) -> Iterator[tuple[int | str, str | None]]:
    """Each status, with closer words than the general ones if there are any."""
    parameters = operation.get("parameters", [])
    content = operation.get("requestBody", {}).get("content", {})
    yield from ((status, None) for status in _OF_EVERY_ROUTE)
    if method == "get":
        yield 503, "The log cannot be reached."
    if parameters or content:
        yield 422, None
    if content:
        yield 413, None
    if list(content) == ["application/json"]:  # A route that takes other types reads its body by itself.
        yield 400, None
    if things := list(_things_named(parameters, content, schemas)):
        yield 404, f"There is no such {' or '.join(things)} among the token's apps."
        if method != "get":
            yield 409, None
        elif any(parameter["name"] == "to" for parameter in parameters):
            yield 409, "The run cannot be rolled back to that savepoint."


def _things_named(parameters: list[_Schema], content: _Schema, schemas: _Schema) -> Iterator[str]:
    body = content.get("application/json", {}).get("schema", {}).get("$ref", "").rpartition("/")[2]
    required = [each["name"] for each in parameters if each["required"]] + schemas.get(body, {}).get("required", [])
    yield from (_LOOKED_UP[name] for name in required if name in _LOOKED_UP)
    for parameter in parameters:
        if parameter["in"] == "path" and parameter["name"].endswith("_id"):
            yield parameter["name"].removesuffix("_id").replace("bulk", "bulk rollback")
