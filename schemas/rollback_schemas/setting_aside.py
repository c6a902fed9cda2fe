"""Gives a record that cannot be read a stand-in, so that it concerns its own run and no other."""

import re
from base64 import b64encode
from contextlib import suppress
from hashlib import blake2b
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from rollback_schemas.envelope import PAYLOADS, Event, wrap
from rollback_schemas.errors import InvalidInput
from rollback_schemas.events import EventUnreadable
from rollback_schemas.events.unreadable import Legible
from rollback_schemas.limits import clip
from rollback_schemas.packing import unpack
from rollback_schemas.records import model_of

_SOURCE = "rollback-ledger/reader"
_MOST_CONTENT_BYTES = 360 * 1024
_LONGEST_REASON = 300
_LATEST_TIME = 2**33

# No parser gets past damage. This finds the brackets, and the keys that have a whole, plain value.
_STRING = rb'"(?:[^"\\]++|\\.)*+"?'
_TOKEN = re.compile(rb"(?s)(%b)(?:\s*+:\s*+(%b|\w++)(?=\s*+[,}]))?|([\[{])|[\]}]" % (_STRING, _STRING))
_IN_ENVELOPE = ("type", "subject", "time")


def read_row(position: int, run_id: str, arrived_at: float, body: bytes) -> Event:
    """The event in a row of a store, or else its stand-in."""
    try:
        event = unpack(run_id, body)
        if event.subject != run_id:
            raise InvalidInput("Its subject is not the run that it is filed under.")
    except InvalidInput as error:
        return stand_in_for_row(position, run_id, arrived_at, body, error)
    return event


def stand_in_for_row(position: int, run_id: str, arrived_at: float, body: bytes, error: InvalidInput) -> Event:
    return stand_in(examine(body, f"row {position} of the events table", error), run_id, arrived_at)


def examine(body: bytes, origin: str, error: InvalidInput, *, dead_letter: bool = False) -> EventUnreadable:
    fields, cut_off = _outline(body)
    return EventUnreadable(
        origin=origin,
        reason=clip(str(error), _LONGEST_REASON),
        dead_letter=dead_letter,
        cut_off=cut_off,
        legible=_legible(fields),
        size=len(body),
        content=b64encode(body[:_MOST_CONTENT_BYTES]).decode(),
    )


def stand_in(data: EventUnreadable, run_id: str, time_if_illegible: float) -> Event:
    """Every reader makes the same one, so decisions can name it as their cause."""
    event_id = blake2b(f"{data.origin}\n{data.content}".encode(), digest_size=12).hexdigest()
    time = time_if_illegible if data.legible.time is None else data.legible.time.timestamp()
    return wrap(data, id=event_id, source=_SOURCE, run_id=run_id, time=min(max(time, 0), _LATEST_TIME))


def _outline(body: bytes) -> tuple[dict[str, Any], bool]:
    """The plain fields of the envelope and of its data, and whether a bracket is left open."""
    wanted = {f'"{name}"'.encode(): name for name in model_of(Legible).model_fields}
    fields: dict[str, Any] = {}
    depth, in_data = 0, False
    for token in _TOKEN.finditer(body):
        text, value, opening = token.groups()
        if text is None:
            depth += 1 if opening else -1
            continue
        if depth == 1:
            in_data = text == b'"data"'
        name = wanted.get(text)
        if name and value and (depth == 1 if name in _IN_ENVELOPE else depth == 2 and in_data):
            with suppress(ValueError):
                fields[name] = from_json(value)
    return fields, depth > 0


def _legible(fields: dict[str, Any]) -> Legible:
    if fields.get("type") not in PAYLOADS:
        fields.pop("type", None)
    model = model_of(Legible)
    try:
        return Legible.of(model.model_validate(fields))
    except ValidationError as error:
        invalid = {item["loc"][0] for item in error.errors()}
        return Legible.of(model.model_validate({name: value for name, value in fields.items() if name not in invalid}))
