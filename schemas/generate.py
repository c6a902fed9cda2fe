"""Writes the JSON Schemas and the AsyncAPI document beside this file, from the models. Run it with `make schemas`."""

import json
from collections.abc import Iterable
from inspect import cleandoc
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import create_model
from pydantic.json_schema import GenerateJsonSchema

from rollback_schemas.cases import CaseUpdate
from rollback_schemas.commands import Command
from rollback_schemas.envelope import CONTENT_TYPE, PAYLOADS, SCHEMA_VERSION, Event
from rollback_schemas.events import (
    AGENT_EVENTS,
    DECISIONS,
    LEDGER_EVENTS,
    PEOPLE_EVENTS,
    RELAYED_EVENTS,
    WORKER_EVENTS,
    Confirmation,
)
from rollback_schemas.records import Payload, model_of
from rollback_schemas.topics import Topics
from rollback_schemas.vocabulary import Reversibility

FOLDER = Path(__file__).parent

_DEAD_LETTER = "DeadLetter"
_DEAD_LETTER_HEADERS = {
    "rollback-reason": "Why the record could not be used.",
    "rollback-origin": "Where it was, as TOPIC:PARTITION:OFFSET.",
    "rollback-original-bytes": "The length of its value before that was cut to fit.",
}


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def generated() -> dict[str, str]:
    """Each file's text, by its path within this folder."""
    files = {_path(payload): json.dumps(json_schema(payload), indent=2) + "\n" for payload in PAYLOADS.values()}
    document = yaml.safe_dump(asyncapi(), sort_keys=False, width=120)
    return {
        **files,
        "asyncapi.yaml": f"# Written by `make schemas`. Edit generate.py or the models instead.\n{document}",
    }


def json_schema(payload: type[Payload]) -> dict[str, Any]:
    """The whole event, with no reference to another file. Draft 7 is the one that AsyncAPI tools read."""
    kind: Any = Literal[payload.TYPE]
    event = create_model(f"{payload.__name__}Event", __base__=model_of(Event), type=(kind, ...), data=(payload, ...))
    schema = event.model_json_schema(ref_template="#/definitions/{model}", schema_generator=_Untitled)
    schema["definitions"] = schema.pop("$defs")
    if payload in DECISIONS:
        schema["required"].append("causationid")
    heading = {"title": schema.pop("title"), "description": _summary(payload)}
    return {"$schema": "http://json-schema.org/draft-07/schema#", **heading, **schema}


def asyncapi() -> dict[str, Any]:
    """Written from the side of the ledger: it receives what others publish, and sends what they read."""
    topics = Topics("{prefix}")
    undoable = {"fileState": Reversibility.FILE_STATE, "statefulExternal": Reversibility.STATEFUL_EXTERNAL}
    channels = {
        "events": _channel(topics.events, "The ledger. It is never compacted, and keeps everything.", LEDGER_EVENTS),
        "confirmations": _channel(topics.confirmations, "What probes saw.", [Confirmation]),
        "cases": _channel(topics.human_compensation, "Every change to a case.", [CaseUpdate]),
        "deadLetters": _channel(topics.dead_letter, "Records that could not be used.", [_DEAD_LETTER]),
    }
    operations = {
        "receiveFromAgents": _operation("receive", "events", AGENT_EVENTS),
        "receiveFromWorkers": _operation("receive", "events", WORKER_EVENTS),
        "receiveFromPeople": _operation("receive", "events", PEOPLE_EVENTS),
        "receiveConfirmations": _operation("receive", "confirmations", [Confirmation]),
        "sendDecisions": _operation("send", "events", DECISIONS),
        "sendRelayedEvents": _operation("send", "events", RELAYED_EVENTS),
        "sendCases": _operation("send", "cases", [CaseUpdate]),
        "sendDeadLetters": _operation("send", "deadLetters", [_DEAD_LETTER]),
    }
    for name, reversibility in undoable.items():
        about = f"Orders to undo or probe {reversibility} steps."
        channels[f"{name}Commands"] = _channel(topics.commands(reversibility), about, [Command])
        operations[f"send{name[0].upper()}{name[1:]}Commands"] = _operation("send", f"{name}Commands", [Command])
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "Rollback Ledger",
            "version": str(SCHEMA_VERSION),
            "description": "CloudEvents 1.0 in structured JSON. Ignore the types, fields and words that you lack.",
            "license": {"name": "Apache-2.0"},
        },
        "defaultContentType": CONTENT_TYPE,
        "servers": {"kafka": {"host": "localhost:9092", "protocol": "kafka"}},
        "channels": channels,
        "operations": operations,
        "components": {
            "parameters": {"prefix": {"description": "The topic prefix.", "default": Topics().prefix}},
            "messages": {**{_name(one): _message(one) for one in PAYLOADS.values()}, _DEAD_LETTER: _dead_letter()},
        },
    }


def _channel(address: str, description: str, messages: Iterable[type[Payload] | str]) -> dict[str, Any]:
    return {
        "address": address,
        "description": description,
        "parameters": {"prefix": {"$ref": "#/components/parameters/prefix"}},
        "messages": {name: {"$ref": f"#/components/messages/{name}"} for name in map(_name, messages)},
    }


def _operation(action: str, channel: str, messages: Iterable[type[Payload] | str]) -> dict[str, Any]:
    return {
        "action": action,
        "channel": {"$ref": f"#/channels/{channel}"},
        "messages": [{"$ref": f"#/channels/{channel}/messages/{name}"} for name in map(_name, messages)],
    }


def _message(payload: type[Payload]) -> dict[str, Any]:
    key = "The case id." if payload is CaseUpdate else "The run id, which is also the event's `subject`."
    return {
        "name": payload.TYPE,
        "summary": _summary(payload),
        "payload": {
            "schemaFormat": "application/schema+json;version=draft-07",
            "schema": {"$ref": f"./{_path(payload)}"},
        },
        "bindings": {"kafka": {"key": {"type": "string", "description": key}}},
    }


def _dead_letter() -> dict[str, Any]:
    headers = {name: {"type": "string", "description": text} for name, text in _DEAD_LETTER_HEADERS.items()}
    return {
        "summary": "The original key and value, cut to fit.",
        "contentType": "application/octet-stream",
        "headers": {"type": "object", "properties": headers, "required": list(headers)},
        "payload": {"type": "string", "format": "binary"},
    }


def _name(message: type[Payload] | str) -> str:
    return message if isinstance(message, str) else message.__name__


def _path(payload: type[Payload]) -> str:
    return f"json/{payload.TYPE}.json"


def _summary(payload: type[Payload]) -> str:
    return " ".join(cleandoc(payload.__doc__ or "").split())


def main() -> None:
    (FOLDER / "json").mkdir(exist_ok=True)
    for old in FOLDER.glob("json/*.json"):
        old.unlink()
    for name, text in generated().items():
        (FOLDER / name).write_text(text)


if __name__ == "__main__":
    main()
