"""The short form of an event, for a row of a store.

It is still JSON, less what the row already tells, and less every field that has its default. An event that is not
plain stays in its full form, and so does every row of format 1.
"""

from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder, Encoder

from rollback_schemas import envelope
from rollback_schemas.base import PLAUSIBLE_YEARS, Name, Time
from rollback_schemas.envelope import NOT_PLAIN, Event, Source, may_be_plain, reader_of
from rollback_schemas.limits import check_name

_PACKED_VERSION = 2
_LEFT_OUT = {"specversion": "1.0", "schemaversion": _PACKED_VERSION}


class _Packed(Struct, gc=False, omit_defaults=True, forbid_unknown_fields=True):
    id: Name
    source: Source
    type: Name
    time: Time
    data: Raw
    causationid: Name | None = None
    traceparent: Any = None
    authid: Any = None


_write, _read = Encoder().encode, Decoder(_Packed).decode


def pack(event: Event) -> bytes:
    """Raises `InvalidInput` for an event that a reader would refuse."""
    check_name(event.subject, "run id (subject)")
    if event.schemaversion == _PACKED_VERSION and event.extras is None:
        try:
            data, cause = Raw(_write(event.data)), event.causationid
            body = _write(
                _Packed(event.id, event.source, event.type, event.time, data, cause, event.traceparent, event.authid)
            )
            if may_be_plain(body) and _read(body).time.year in PLAUSIBLE_YEARS:
                reader_of(event.type).decode(data)
                return body
        except NOT_PLAIN:
            pass
    return envelope.encode(event)


def unpack(run_id: str, body: bytes) -> Event:
    """Read a row in either form, or raise `InvalidInput`."""
    if body.startswith(b'{"specversion"'):
        return envelope.decode_stored(body)
    try:
        if may_be_plain(body) and (packed := _read(body)).time.year in PLAUSIBLE_YEARS:
            return Event(
                specversion="1.0",
                id=packed.id,
                source=packed.source,
                type=packed.type,
                subject=run_id,
                time=packed.time,
                schemaversion=_PACKED_VERSION,
                causationid=packed.causationid,
                traceparent=packed.traceparent,
                data=reader_of(packed.type).decode(packed.data),
                authid=packed.authid,
            )
    except NOT_PLAIN:
        pass
    return envelope.decode_stored(with_its_envelope(run_id, body))


def is_packed(body: bytes) -> bool:
    return body.startswith(b'{"id":') and _LEFT_OUT.keys().isdisjoint(envelope.parse(body))


def with_its_envelope(run_id: str, body: bytes) -> bytes:
    """A row as a whole CloudEvent, valid or not."""
    return _write(_LEFT_OUT | {"subject": run_id})[:-1] + b"," + body[1:] if is_packed(body) else body
