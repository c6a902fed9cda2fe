"""Which events may come in over HTTP.

Readers of the log put up with unknown words and fields, because a newer writer may have used them. Here they are
mistakes, and the author is still on the line to hear so: a misspelt `settle` must not quietly become the default.
"""

from fastapi import HTTPException
from pydantic import ValidationError
from pydantic_core import from_json, to_json

from rollback_ledger.server.access import Caller
from rollback_ledger.server.services import SOURCE
from rollback_ledger.server.tokens import Role
from rollback_processors.core.run.decide import SOURCE as PROCESSOR
from rollback_processors.relays import SOURCE as RELAY
from rollback_schemas import events
from rollback_schemas.envelope import PAYLOADS, SCHEMA_VERSION, Event, decode, explain
from rollback_schemas.errors import InvalidInput
from rollback_schemas.limits import check_name, clip
from rollback_schemas.records import Payload, Record, model_of

PUBLISHERS: dict[type[Payload], Role] = {
    **dict.fromkeys(events.AGENT_EVENTS, Role.AGENT),
    events.Confirmation: Role.POLLER,
}


def admit(body: bytes, caller: Caller) -> Event:
    """Read an event, or say why this caller cannot publish it."""
    event = decode(body)
    if event.type not in PAYLOADS:
        raise InvalidInput(f"type: it must be one of {', '.join(payload.TYPE for payload in PUBLISHERS)}.")
    role = PUBLISHERS.get(type(event.data))
    if role is None:
        remedy = " Use the routes for cases and runs." if isinstance(event.data, events.PEOPLE_EVENTS) else ""
        raise HTTPException(403, f"type: nobody can publish {event.type} as an event over HTTP.{remedy}")
    caller.require([role], f"type: {event.type}")
    if event.causationid is not None:
        raise HTTPException(403, "causationid: only the processor's decisions have one. Leave it out.")
    if event.source in (PROCESSOR, RELAY, SOURCE):
        raise HTTPException(403, "source: that one is the ledger's own. Name your program.")
    if event.schemaversion > SCHEMA_VERSION:
        raise InvalidInput(f"schemaversion: this server knows version {SCHEMA_VERSION}.")
    _check_types(event, body)
    check_words(event.data, "data.")
    if isinstance(event.data, events.RunStarted | events.ChildJoined):
        check_name(event.data.app, "app (data.app)")
    if isinstance(event.data, events.Intent):
        check_name(event.data.action, "action (data.action)")
    return event


def check_words(record: Record, prefix: str = "") -> None:
    fields = model_of(type(record)).model_fields
    for name in record.extras or ():
        raise InvalidInput(f"{prefix}{clip(name, 100)}: there is no such field. There are: {', '.join(fields)}.")
    for name, field in fields.items():
        value = getattr(record, name)
        words = field.json_schema_extra.get("enum") if isinstance(field.json_schema_extra, dict) else None
        if isinstance(words, list) and value not in words:
            raise InvalidInput(f"{prefix}{name}: it must be one of {', '.join(str(word) for word in words if word)}.")
        if isinstance(value, Record):
            check_words(value, f"{prefix}{name}.")


def _check_types(event: Event, body: bytes) -> None:
    """No string may stand for a number, and no number for a time or a flag."""
    parts: list[tuple[type[Record], bytes, str]] = [
        (Event, body, ""),
        (type(event.data), to_json(from_json(body).get("data", {})), "data."),
    ]
    for record, text, prefix in parts:
        try:
            model_of(record).model_validate_json(text, strict=True)
        except ValidationError as error:
            raise InvalidInput(explain(error, prefix)) from None
