"""What goes into each topic's records, and which records of the ledger topic count."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple, Protocol

from msgspec import DecodeError
from msgspec.json import Decoder
from msgspec.json import encode as to_json

from rollback_producers.kafka.writer import Record, partition_of
from rollback_schemas.cases import CaseUpdate
from rollback_schemas.commands import Command
from rollback_schemas.envelope import CONTENT_TYPE, Event, decode, encode, wrap
from rollback_schemas.errors import InvalidInput
from rollback_schemas.limits import check_name, clip
from rollback_schemas.questions import Need
from rollback_schemas.records import replace
from rollback_schemas.setting_aside import examine, stand_in
from rollback_schemas.topics import Topics

_SOURCE = "rollback-ledger/outbox"
_STRUCTURED = ("content-type", CONTENT_TYPE.encode())
_PARTITIONS = "rollback-partitions"
_COMMAND = "rollback-command"
_AWAITS = "rollback-awaits"
_AWAITED = Decoder(tuple[str, Need])
_LEDGER_POSITION = "rollback-ledger-position"

_DEAD_VALUE_BYTES = 512 * 1024
_DEAD_KEY_BYTES = 1024


class Received(Protocol):
    """A record as either client hands it over."""

    @property
    def topic(self) -> str: ...
    @property
    def partition(self) -> int: ...
    @property
    def offset(self) -> int: ...
    @property
    def key(self) -> bytes | None: ...
    @property
    def value(self) -> bytes | None: ...
    @property
    def headers(self) -> Sequence[tuple[str, bytes | None]]: ...


class Notice(NamedTuple):
    """What a command's record says about where the ledger issued it."""

    command_id: str
    partition: int
    offset: int


class Readable(NamedTuple):
    event: Event
    body: bytes
    partition: int
    """Of the ledger topic. An event counts only there, and the processor forwards it from any other."""


class Layout(NamedTuple):
    topics: Topics
    partitions: int
    """Of the ledger topic."""

    def read(self, record: Received, known: Event | None = None) -> Readable:
        """Raises `InvalidInput` for a dead letter. The processor and every copy must agree on these.

        `known` is the event that the record's value was encoded from, in this process.
        """
        if record.value is None:
            raise InvalidInput("The record has no value.")
        if record.key is None:
            raise InvalidInput("The record has no key. Its key must be the run id.")
        event = known or decode(record.value)
        if record.key != event.subject.encode():
            raise InvalidInput("The record's key is not the run id in its `subject`.")
        return Readable(event, record.value, partition_of(record.key, self.partitions))

    def stand_in(self, record: Received, error: InvalidInput) -> Readable | None:
        """For a dead letter of the ledger topic that names a run. The core judges whether it is that run's own."""
        if not record.value:
            return None
        data = examine(record.value, origin_of(record), error, dead_letter=True)
        try:
            run_id = check_name(data.legible.subject or (record.key or b"").decode(), "run id")
        except ValueError:
            return None
        partition = partition_of(run_id.encode(), self.partitions)
        if data.legible.type is None and data.legible.owner is None:
            if partition != record.partition:
                return None
            data = replace(data, content="")  # Most likely junk, which no copy needs to keep.
        event = stand_in(data, run_id, 0)
        return Readable(event, encode(event), partition)

    def event(self, run_id: str, body: bytes) -> Record:
        key = run_id.encode()
        headers = [_STRUCTURED, (_PARTITIONS, b"%d" % self.partitions)]
        return Record(self.topics.events, key, body, headers, partition_of(key, self.partitions))

    def confirmation(self, run_id: str, body: bytes) -> Record:
        return Record(self.topics.confirmations, run_id.encode(), body, [_STRUCTURED])

    def command(self, command: Command, cause: Event, source: Received) -> Record:
        message = _message(command, command.id, cause, command.traceparent)
        position = b"%d:%d" % (source.partition, source.offset)
        headers = [_STRUCTURED, (_COMMAND, command.id.encode()), (_LEDGER_POSITION, position)]
        return Record(self.topics.commands(command.reversibility), command.run_id.encode(), message, headers)

    def case(self, update: CaseUpdate, cause: Event, awaited: Need | None) -> Record:
        case = update.case
        message = _message(update, blake2b(f"{case.id}/{case.revision}".encode(), digest_size=16).hexdigest(), cause)
        headers = [_STRUCTURED] if awaited is None else [_STRUCTURED, (_AWAITS, to_json((case.app, awaited)))]
        return Record(self.topics.human_compensation, case.id.encode(), message, headers)

    def dead_letter(self, key: bytes | None, value: bytes | None, origin: str, reason: str) -> Record:
        """`origin` is TOPIC:PARTITION:OFFSET."""
        value = value or b""
        headers = [
            ("rollback-reason", clip(reason).encode()),
            ("rollback-origin", origin.encode()),
            ("rollback-original-bytes", b"%d" % len(value)),
        ]
        return Record(self.topics.dead_letter, key and key[:_DEAD_KEY_BYTES], value[:_DEAD_VALUE_BYTES], headers)


def origin_of(record: Received) -> str:
    return f"{record.topic}:{record.partition}:{record.offset}"


def partitions_when_written(record: Received) -> int | None:
    """The ledger's partition count as the record's writer saw it. Kafka itself keeps no history of it."""
    count = dict(record.headers).get(_PARTITIONS) or b""
    return int(count) if count.isdigit() and len(count) < 10 else None


def notice_in(record: Received) -> Notice | None:
    headers = dict(record.headers)
    try:
        partition, offset = map(int, (headers.get(_LEDGER_POSITION) or b"").split(b":"))
        return Notice((headers.get(_COMMAND) or b"").decode(), partition, offset)
    except ValueError:
        return None


def awaited_in(record: Received, app: str) -> Need | None:
    """What a case's record says that it waits for, if it is one of this app."""
    try:
        its_app, need = _AWAITED.decode(dict(record.headers).get(_AWAITS) or b"")
    except (DecodeError, UnicodeError):
        return None
    return need if its_app == app else None


def _message(data: Command | CaseUpdate, message_id: str, cause: Event, traceparent: str | None = None) -> bytes:
    """Its id and time come from the ledger, so a message that is sent again can be told as a duplicate."""
    time = cause.time.timestamp()
    return encode(wrap(data, id=message_id, source=_SOURCE, run_id=cause.subject, time=time, traceparent=traceparent))
