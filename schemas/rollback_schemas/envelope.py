"""CloudEvents 1.0 in structured JSON: the envelope around every event and message."""

from math import isfinite
from typing import Any, Literal

from pydantic import Field, SerializeAsAny, ValidationError
from pydantic_core import PydanticSerializationError, from_json

from rollback_schemas.base import Model, Name, Payload, Time, utc
from rollback_schemas.cases import CaseUpdate
from rollback_schemas.commands import Command
from rollback_schemas.errors import InvalidInput, LimitExceeded
from rollback_schemas.events import LEDGER_EVENTS, EventUnreadable, UndoReported
from rollback_schemas.limits import MAX_EVENT_BYTES, MAX_NESTING, check_name

SCHEMA_VERSION = 2
CONTENT_TYPE = "application/cloudevents+json"
PAYLOADS: dict[str, type[Payload]] = {payload.TYPE: payload for payload in (*LEDGER_EVENTS, Command, CaseUpdate)}

_MESSAGES = (Command, CaseUpdate)
# The envelope, its data, and the field that holds a user's value.
_ENVELOPE_LEVELS = 3
_MOST_LEVELS = MAX_NESTING + _ENVELOPE_LEVELS
_STRIDE = 100
_LONG_NUMBER = b"0" * 40
"""Every hundredth digit of an integer that is nearly too long for the reader."""
_SHORT_BODY = _STRIDE * (len(_LONG_NUMBER) - 1)
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_BRACES_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)).difference(b'"[]{}'))


class Event(Model):
    """An event of an unknown type has a plain `Payload`, which keeps its fields."""

    specversion: Literal["1.0"]
    id: Name
    source: str = Field(min_length=1, max_length=1000)
    type: Name
    subject: Name = Field(description="The run id.")
    time: Time
    schemaversion: int = Field(default=1, ge=1)
    causationid: Name | None = Field(default=None, description="On decisions only: the event that it must follow.")
    traceparent: Any = Field(default=None, description="W3C Trace Context. A malformed one is kept, and links nothing.")
    data: SerializeAsAny[Payload]


def wrap(
    data: Payload,
    *,
    id: str,
    source: str,
    run_id: str,
    time: float,
    cause: str | None = None,
    traceparent: str | None = None,
) -> Event:
    event = Event(
        specversion="1.0",
        id=id,
        source=source,
        type=data.TYPE,
        subject=run_id,
        time=utc(time),
        schemaversion=SCHEMA_VERSION,
        causationid=cause,
        data=data,
    )
    return event if traceparent is None else event.model_copy(update={"traceparent": traceparent})


def encode(event: Event) -> bytes:
    """Serialise an event, or raise `InvalidInput` if its reader would refuse it.

    Commands and cases combine several ledger events, so they are not held to the limits of one.
    """
    body = _serialise(event)
    if isinstance(event.data, _MESSAGES):
        if _may_be_unreadable(body):
            decode_stored(body)
        return body
    _check_size(len(body), event.type)
    check_name(event.subject, "run id (subject)")
    if _may_be_unreadable(body):
        decode(body)
    return body


def decode(body: bytes | str) -> Event:
    """Read an event that comes from outside, or raise `InvalidInput` naming what is wrong with it."""
    # Before the parse, the type can only be guessed. It is checked below.
    _check_size(len(body), EventUnreadable.TYPE if len(body) > MAX_EVENT_BYTES and _names_stand_in(body) else "")
    raw = _parse(body)
    # A report's snapshots lie one level further down, in its readings.
    _check_values(raw, _MOST_LEVELS + (raw.get("type") == UndoReported.TYPE))
    event = _validate(raw)
    check_name(event.subject, "run id (subject)")
    if isinstance(event.data, _MESSAGES):
        raise InvalidInput(f"type: {event.type} is a message from the processor, not a ledger event.")
    if len(body) > MAX_EVENT_BYTES // 8:
        # Written again, with its defaults, it must still fit.
        _check_size(max(len(body), len(_serialise(event))), event.type)
    return event


def decode_stored(body: bytes | str) -> Event:
    """Read an event, command or case that was checked when it was written."""
    return _validate(_parse(body))


def decode_for_appending(body: bytes, authid: str) -> Event:
    """Add the sender's name. The limits are left to `encode`, which every append calls."""
    return _validate(_parse(body) | {"authid": authid})


def explain(error: ValidationError, prefix: str = "") -> str:
    """Name the fields at fault, without repeating their values."""
    problems = [f"{prefix}{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors()[:5]]
    return "; ".join(problems)


def _serialise(event: Event) -> bytes:
    try:
        return event.__pydantic_serializer__.to_json(event, exclude_none=True)
    except PydanticSerializationError as error:
        raise InvalidInput(f"The {event.type} event cannot be written as JSON: {error}") from None


def _may_be_unreadable(body: bytes) -> bool:
    """Its models have checked all but depth and the length of numbers. Finding those costs far less than a parse."""
    if len(body) > _SHORT_BODY and _LONG_NUMBER in body[::_STRIDE].translate(_DIGITS_AS_ZERO):
        return True
    if body.count(b"[") + body.count(b"{") <= _MOST_LEVELS:
        return False
    structure = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_BRACES_AS_BRACKETS, _NOT_STRUCTURE)
    brackets = b"".join(structure.replace(b'""', b"").split(b'"')[::2])
    for _ in range(_MOST_LEVELS):
        brackets = brackets.replace(b"[]", b"")  # The innermost level.
        if not brackets:
            return False
    return True


def _parse(body: bytes | str) -> dict[str, Any]:
    try:
        raw = from_json(body, allow_inf_nan=False)
    except (ValueError, TypeError) as error:
        if "recursion limit" in str(error):
            raise _too_deep() from None
        raise InvalidInput(f"The event is not valid JSON: {error}.") from None
    if not isinstance(raw, dict):
        raise InvalidInput("The event must be a JSON object in the CloudEvents structured format.")
    return raw


def _validate(raw: dict[str, Any]) -> Event:
    kind = raw.get("type")
    payload = PAYLOADS.get(kind, Payload) if isinstance(kind, str) else Payload
    try:
        raw["data"] = payload.model_validate(raw.get("data", {}))
    except ValidationError as error:
        raise InvalidInput(explain(error, "data.")) from None
    try:
        return Event.model_validate(raw)
    except ValidationError as error:
        raise InvalidInput(explain(error)) from None


def _names_stand_in(body: bytes | str) -> bool:
    return EventUnreadable.TYPE in body if isinstance(body, str) else EventUnreadable.TYPE.encode() in body


def _check_size(size: int, kind: str) -> None:
    """A stand-in holds a whole event, in base64."""
    if size > MAX_EVENT_BYTES * (2 if kind == EventUnreadable.TYPE else 1):
        raise LimitExceeded(
            f"The event has {size:,} bytes, and the limit is 256 KiB. Pass a reference to large data, not the data."
        )


def _check_values(value: dict[str, Any] | list[Any], levels: int) -> None:
    if levels == 0:
        raise _too_deep()
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, dict | list):
            _check_values(item, levels - 1)
        elif isinstance(item, float) and not isfinite(item):
            raise InvalidInput("The event holds a number that is too large for JSON readers. Write it as a string.")


def _too_deep() -> LimitExceeded:
    return LimitExceeded(f"The event passes the limit of {MAX_NESTING} levels of nesting. Flatten its values.")
