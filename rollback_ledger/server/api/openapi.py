"""The OpenAPI document: what FastAPI derives from the routes, and the events that `POST /events` reads by itself."""

import json
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic.json_schema import models_json_schema

from rollback_ledger.server.api.binary_mode import REQUIRED_ATTRIBUTES
from rollback_ledger.server.api.intake import PUBLISHERS
from rollback_ledger.server.api.problems import keep_own_problems
from rollback_schemas.envelope import CONTENT_TYPE, SCHEMA_VERSION, Event
from rollback_schemas.records import model_of

_REFERENCE = "#/components/schemas/{model}"
_SUMMARY = "Record what agents do, answer probes, read runs and work the compensation queue."
_EVENT = {"$ref": _REFERENCE.format(model="PublishedEvent")}
_DATA = {"$ref": _REFERENCE.format(model="PublishedData")}

EVENT_REQUEST = {
    "parameters": [
        {
            "name": f"ce-{attribute}",
            "in": "header",
            "required": False,
            "schema": {"type": "string", "description": f"For binary mode: the `{attribute}`, percent-encoded."},
        }
        for attribute in REQUIRED_ATTRIBUTES
    ],
    "requestBody": {
        "required": True,
        "content": {"application/json": {"schema": {"anyOf": [_EVENT, _DATA]}}, CONTENT_TYPE: {"schema": _EVENT}},
    },
}


def openapi_of(app: FastAPI) -> dict[str, Any]:
    if app.openapi_schema is None:
        document = get_openapi(title="Rollback Ledger", version="1", description=_SUMMARY, routes=app.routes)
        for name in {payload.__name__ for payload in PUBLISHERS} & document["components"]["schemas"].keys():
            document = _renamed(document, name, f"{name}Body")  # Or an event's schema would take its place.
        document["components"]["schemas"].update(_event_schemas())
        for path in document["paths"].values():
            for method, operation in path.items():
                operation["operationId"] = operation["operationId"].partition("_api_")[0]
                keep_own_problems(method, operation, document["components"]["schemas"])
        app.openapi_schema = document
    return app.openapi_schema


def _renamed(document: dict[str, Any], name: str, new_name: str) -> dict[str, Any]:
    old, new = (json.dumps(_REFERENCE.format(model=each)) for each in (name, new_name))
    renamed: dict[str, Any] = json.loads(json.dumps(document).replace(old, new))
    schemas = renamed["components"]["schemas"]
    schemas[new_name] = schemas.pop(name)
    return renamed


def _event_schemas() -> dict[str, Any]:
    _, found = models_json_schema(
        [(model_of(payload), "validation") for payload in PUBLISHERS], ref_template=_REFERENCE
    )
    schemas = {name: {**schema, "additionalProperties": False} for name, schema in found["$defs"].items()}
    envelope = model_of(Event).model_json_schema()
    fields = {name: field for name, field in envelope["properties"].items() if name != "causationid"}
    fields["schemaversion"]["maximum"] = SCHEMA_VERSION
    choices = {payload.TYPE: _REFERENCE.format(model=f"{payload.__name__}Event") for payload in PUBLISHERS}
    for payload, role in PUBLISHERS.items():
        own = {
            "type": {"type": "string", "const": payload.TYPE},
            "data": {"$ref": _REFERENCE.format(model=payload.__name__)},
        }
        schemas[f"{payload.__name__}Event"] = {
            "type": "object",
            "description": f"Role: {role}.",
            "properties": {**fields, **own},
            "required": envelope["required"],
        }
    schemas["PublishedEvent"] = {
        "description": "A CloudEvent 1.0 in structured JSON.",
        "oneOf": [{"$ref": reference} for reference in choices.values()],
        "discriminator": {"propertyName": "type", "mapping": choices},
    }
    schemas["PublishedData"] = {
        "description": "The `data` of a CloudEvent in binary mode. `ce-type` says which.",
        "anyOf": [{"$ref": _REFERENCE.format(model=payload.__name__)} for payload in PUBLISHERS],
    }
    return schemas
