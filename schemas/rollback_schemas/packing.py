"""The short form of an event, for a row of a store.

It is still JSON, less what the row already tells, and less every field that has its default. An event that is not
plain stays in its full form, and so does every row of format 1.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, Generic, TypeVar

from msgspec import Raw, Struct
from msgspec.json import Decoder, Encoder

from rollback_schemas import envelope
from rollback_schemas.base import PLAUSIBLE_YEARS, Name, Time
from rollback_schemas.envelope import NOT_PLAIN, Event, Source, may_be_plain, reader_of
from rollback_schemas.limits import check_name

_Data = TypeVar("_Data")

_PACKED_VERSION = 2
_LEFT_OUT = {"specversion": "1.0", "schemaversion": _PACKED_VERSION}


class _Packed(Struct, Generic[_Data], gc=False, omit_defaults=True, forbid_unknown_fields=True):
    id: Name
    source: Source
    type: Name
    time: Time
    data: _Data
    causationid: Name | None = None
    traceparent: Any = None
    authid: Any = None


_write, _read = Encoder().encode, Decoder(_Packed[Raw]).decode


def pack(event: Event) -> bytes:
    """Raises `InvalidInput` for an event that a reader would refuse."""
    check_name(event.subject, "run id (subject)")
    if event.schemaversion == _PACKED_VERSION and event.extras is None:
        try:
            more = event.causationid, event.traceparent, event.authid
            body = _write(_Packed(event.id, event.source, event.type, event.time, event.data, *more))
            if may_be_plain(body) and _reader_of_rows(event.type)(body).time.year in PLAUSIBLE_YEARS:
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


def _is_packed(body: bytes) -> bool:
    return body.startswith(b'{"id":') and _LEFT_OUT.keys().isdisjoint(envelope.parse(body))


def with_its_envelope(run_id: str, body: bytes) -> bytes:
    """A row as a whole CloudEvent, valid or not."""
    return _write(_LEFT_OUT | {"subject": run_id})[:-1] + b"," + body[1:] if _is_packed(body) else body


@cache
def _reader_of_rows(kind: str) -> Callable[[bytes], _Packed[Any]]:
    return Decoder(_Packed[reader_of(kind).type]).decode  # type: ignore[misc]
