"""CloudEvents 1.0 in structured JSON: the envelope around every event and message.

msgspec reads an event that is exactly as this version would write it, which nearly all are. Any other is for pydantic
to accept or to explain.
"""

from functools import cache, partial
from math import isfinite
from typing import Annotated, Any, Literal

from msgspec import MsgspecError, Raw
from msgspec.json import Decoder, Encoder
from msgspec.structs import asdict
from pydantic import ValidationError
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import from_json, to_jsonable_python

from rollback_schemas.base import PLAUSIBLE_YEARS, Name, Time, about, bounds, utc
from rollback_schemas.cases import CaseUpdate
from rollback_schemas.commands import Command
from rollback_schemas.errors import InvalidInput, LimitExceeded
from rollback_schemas.events import LEDGER_EVENTS, EventUnreadable, UndoReported
from rollback_schemas.limits import MAX_EVENT_BYTES, MAX_NESTING, check_name
from rollback_schemas.records import Payload, Record, model_of, replace

SCHEMA_VERSION = 2
CONTENT_TYPE = "application/cloudevents+json"
PAYLOADS: dict[str, type[Payload]] = {payload.TYPE: payload for payload in (*LEDGER_EVENTS, Command, CaseUpdate)}

NOT_PLAIN = (MsgspecError, ValueError, TypeError, KeyError, OverflowError, RecursionError)
"""What msgspec's attempt at an event can end in."""

_MESSAGES = (Command, CaseUpdate)
_PLAIN_PAYLOADS = {payload.TYPE: payload for payload in LEDGER_EVENTS if payload is not EventUnreadable}
_LONGEST_PLAIN_BODY = MAX_EVENT_BYTES // 8
"""A longer one might pass the limit once its defaults are spelled out."""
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


Source = Annotated[str, *bounds(min_length=1, max_length=1000)]


class Event(Record):
    """An event of an unknown type has a plain `Payload`, which keeps its fields."""

    specversion: Literal["1.0"]
    id: Name
    source: Source
    type: Name
    subject: Annotated[Name, about("The run id.")]
    time: Time
    schemaversion: Annotated[int, *bounds(ge=1)] = 1
    causationid: Annotated[Name | None, about("On decisions only: the event that it must follow.")] = None
    traceparent: Annotated[Any, about("W3C Trace Context. A malformed one is kept, and links nothing.")] = None
    data: Payload
    authid: SkipJsonSchema[Any] = None
    """The name of the token that a server took it from."""


class _UnreadEvent(Event):
    data: Raw  # type: ignore[assignment]


_read_envelope = Decoder(_UnreadEvent).decode
_write = Encoder(enc_hook=partial(to_jsonable_python, exclude_none=True)).encode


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
    return Event(
        specversion="1.0",
        id=id,
        source=source,
        type=data.TYPE,
        subject=run_id,
        time=utc(time),
        schemaversion=SCHEMA_VERSION,
        causationid=cause,
        traceparent=traceparent,
        data=data,
    )


def encode(event: Event) -> bytes:
    """Serialise an event, or raise `InvalidInput` if its reader would refuse it.

    Commands and cases combine several ledger events, so they are not held to the limits of one.
    """
    body = _serialise(event)
    if not isinstance(event.data, _MESSAGES):
        _check_size(len(body), event.type)
        decode(body)
    elif _may_be_unreadable(body):
        decode_stored(body)
    return body


def decode(body: bytes) -> Event:
    """Read an event that comes from outside, or raise `InvalidInput` naming what is wrong with it."""
    event = _read_plain(body) or _read_within_limits(body)
    check_name(event.subject, "run id (subject)")
    return event


def decode_stored(body: bytes) -> Event:
    """Read an event, command or case that was checked when it was written."""
    return _read_plain(body) or validate(parse(body))


def decode_for_appending(body: bytes, authid: str) -> Event:
    """Add the sender's name. The limits are left to the append."""
    return replace(decode_stored(body), authid=authid)


def may_be_plain(body: bytes) -> bool:
    return len(body) <= _LONGEST_PLAIN_BODY and not _may_be_unreadable(body)


@cache
def reader_of(kind: str) -> Decoder[Payload]:
    """For the data of a plain event of this type."""
    return Decoder(_PLAIN_PAYLOADS[kind])


def parse(body: bytes) -> dict[str, Any]:
    try:
        raw = from_json(body, allow_inf_nan=False)
    except (ValueError, TypeError) as error:
        if "recursion limit" in str(error):
            raise _too_deep() from None
        raise InvalidInput(f"The event is not valid JSON: {error}.") from None
    if not isinstance(raw, dict):
        raise InvalidInput("The event must be a JSON object in the CloudEvents structured format.")
    return raw


def validate(raw: dict[str, Any]) -> Event:
    kind = raw.get("type")
    payload = PAYLOADS.get(kind, Payload) if isinstance(kind, str) else Payload
    try:
        raw["data"] = payload.of(model_of(payload).model_validate(raw.get("data", {})))
    except ValidationError as error:
        raise InvalidInput(explain(error, "data.")) from None
    except ValueError as error:
        raise InvalidInput(f"data: {error}") from None
    try:
        return Event.of(model_of(Event).model_validate(raw))
    except ValidationError as error:
        raise InvalidInput(explain(error)) from None


def explain(error: ValidationError, prefix: str = "") -> str:
    """Name the fields at fault, without repeating their values."""
    problems = [f"{prefix}{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors()[:5]]
    return "; ".join(problems)


def _read_plain(body: bytes) -> Event | None:
    if not may_be_plain(body):
        return None
    try:
        unread = _read_envelope(body)
        data = reader_of(unread.type).decode(unread.data)
    except NOT_PLAIN:
        return None
    if unread.time.year not in PLAUSIBLE_YEARS:
        return None
    fields = asdict(unread)
    fields["data"] = data
    return Event(**fields)


def _read_within_limits(body: bytes) -> Event:
    # Before the parse, the type can only be guessed. It is checked below.
    _check_size(len(body), EventUnreadable.TYPE if EventUnreadable.TYPE.encode() in body else "")
    raw = parse(body)
    # A report's snapshots lie one level further down, in its readings.
    _check_values(raw, _MOST_LEVELS + (raw.get("type") == UndoReported.TYPE))
    event = validate(raw)
    if isinstance(event.data, _MESSAGES):
        raise InvalidInput(f"type: {event.type} is a message from the processor, not a ledger event.")
    if len(body) > _LONGEST_PLAIN_BODY:
        _check_size(max(len(body), len(_serialise(event))), event.type)
    return event


def _serialise(event: Event) -> bytes:
    try:
        return _write(event.spelled_out())
    except NOT_PLAIN as error:
        raise InvalidInput(f"The {event.type} event cannot be written as JSON: {error}") from None


def _may_be_unreadable(body: bytes) -> bool:
    """For its depth, or the length of a number. Finding those costs far less than a parse."""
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
