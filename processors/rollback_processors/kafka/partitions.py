"""What the processor does with each partition that it owns. No threads, and nothing here waits for a broker."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from rollback_processors.changes import Change
from rollback_processors.core.run.state import NEVER
from rollback_processors.engine import Engine, Turn
from rollback_processors.kafka.copies import Copy
from rollback_processors.kafka.outbox import Outbox
from rollback_processors.kafka.records import Layout, Received, origin_of
from rollback_processors.news.in_changes import tell_of
from rollback_processors.relays import relayed
from rollback_processors.storage.database import Database
from rollback_processors.storage.outbox_rows import OutboxEdits
from rollback_processors.views import awaited_by
from rollback_producers.clock import Clock
from rollback_producers.kafka.cluster import Cluster, is_passing
from rollback_producers.kafka.writer import Record, Writer
from rollback_schemas.envelope import encode
from rollback_schemas.errors import InvalidInput
from rollback_schemas.events import Confirmation

logger = logging.getLogger("rollback_ledger")

_SILENCE_SECONDS = 1.0
"""A partition that the broker has not answered for this long may be missing renewals, so nothing is decided."""
_GRACE_SECONDS = (2.0, 15.0)
"""After a silence, deadlines wait for as long again, within these bounds, while the others reconnect."""


class Pulse(NamedTuple):
    """The broker's latest answer for a partition. Like every time here, `heard_at` is on the monotonic clock."""

    heard_at: float
    end: int


class Partition(ABC):
    def __init__(self, database: Database, offset: int, cluster: Cluster, layout: Layout, writer: Writer) -> None:
        self.database = database
        self.offset = offset
        """Of the next record to read."""
        self.pulse: Pulse | None = None
        self._layout = layout
        self._outbox = Outbox(database, cluster, layout, writer)
        self._committed = 0

    @property
    def lag(self) -> int | None:
        return None if self.pulse is None else max(0, self.pulse.end - self.offset)

    def is_heard(self, now: float) -> bool:
        return self.pulse is not None and now - self.pulse.heard_at <= _SILENCE_SECONDS

    def symptoms(self, now: float) -> Iterator[str]:
        if not self.is_heard(now):
            yield f"is not being fetched from offset {self.offset}"
        elif self.lag:
            yield f"has lag at offset {self.offset}"
        if (oldest := self._outbox.rows.oldest_cause()) is not None:
            yield f"cannot send what follows from offset {oldest}"

    def resume(self, committed: int) -> None:
        """After each rebalance. All that follows from records before the group's offset has been sent."""
        self.pulse = None
        self._committed = committed
        with self._outbox.rows.transaction() as edits:
            edits.remove_caused_before(committed)

    def finished_before(self) -> int:
        """The offset to commit."""
        oldest = self._outbox.rows.oldest_cause()
        return max(self._committed, self.offset if oldest is None else oldest)

    def wake_at(self, now: float) -> float:
        return now if self._outbox.has_work else NEVER

    @abstractmethod
    def turn(self, now: float, records: Sequence[Received] = (), offset: int | None = None) -> None:
        """In one transaction, take in the records before `offset` and do what is due."""

    def close(self) -> None:
        self.database.close()

    def _emit(self, edits: OutboxEdits, cause: Received, record: Record) -> None:
        if cause.offset >= self._committed:
            self._outbox.add(edits, cause.offset, record)

    def _reject(self, edits: OutboxEdits, record: Received, reason: InvalidInput) -> None:
        origin = origin_of(record)
        if record.offset >= self._committed:
            logger.warning("The record at %s is a dead letter: %r", origin, str(reason))
        self._emit(edits, record, self._layout.dead_letter(record.key, record.value, origin, str(reason)))


class ConfirmationPartition(Partition):
    """Forwards to the ledger. It keeps nothing: the group's offset says where to go on."""

    def __init__(self, cluster: Cluster, layout: Layout, writer: Writer) -> None:
        super().__init__(Database(None), 0, cluster, layout, writer)

    def resume(self, committed: int) -> None:
        super().resume(committed)
        self.offset = max(self.offset, committed)

    def turn(self, now: float, records: Sequence[Received] = (), offset: int | None = None) -> None:
        with self._outbox.rows.transaction() as edits:
            self._outbox.take_answers(edits)
            for record in records:
                try:
                    event, body, _ = self._layout.read(record)
                    if not isinstance(event.data, Confirmation):
                        raise InvalidInput(f"type: this topic takes only {Confirmation.TYPE}.")
                except InvalidInput as reason:
                    self._reject(edits, record, reason)
                else:
                    self._emit(edits, record, self._layout.event(event.subject, body))
        self.offset = offset or self.offset
        self._outbox.send()


class LedgerPartition(Partition):
    """Folds its runs and proposes their decisions, which take effect when they are read back like any other event."""

    def __init__(self, number: int, copy: Copy, cluster: Cluster, layout: Layout, writer: Writer) -> None:
        super().__init__(copy.database, copy.progress.next_offsets().get(number, 0), cluster, layout, writer)
        self._number = number
        self.copy = copy
        self._writer = writer
        self._engine = Engine(copy.store, Clock(), proposes=True)
        with self._engine.turn():
            pass  # It sets the clock.
        latest = copy.progress.last_arrival()
        self._in_touch_at = None if latest is None else self._engine.clock.to_monotonic(latest)

    def wake_at(self, now: float) -> float:
        return min(super().wake_at(now), self._engine.next_timer if self._keep_in_touch(now, self.offset) else NEVER)

    def turn(self, now: float, records: Sequence[Received] = (), offset: int | None = None) -> None:
        offset = offset or self.offset
        with self._engine.turn() as turn:
            self._outbox.take_answers(self._outbox.rows.within(turn.batch))
            fresh = self._fold(turn, records)
            if self._keep_in_touch(now, offset):
                turn.decide()
            if offset != self.offset:
                self.copy.progress.advance(turn.batch, {self._number: offset})
        self.offset = offset
        for decision in chain.from_iterable(turn.proposals):
            self._writer.send(self._layout.event(decision.subject, encode(decision)), _proposed_again_if_lost)
        self._outbox.send()
        tell_of(fresh)

    def close(self) -> None:
        self.copy.close()

    def _fold(self, turn: Turn, records: Sequence[Received]) -> list[Change]:
        """Returns the changes that no processor is known to have dealt with."""
        layout, edits = self._layout, self._outbox.rows.within(turn.batch)
        fresh = []
        for record in records:
            try:
                event, body, partition = layout.read(record)
            except InvalidInput as reason:
                self._reject(edits, record, reason)
                if (stand_in := layout.stand_in(record, reason)) is None:
                    continue
                event, body, partition = stand_in
            if partition != self._number:
                self._emit(edits, record, layout.event(event.subject, body))
                continue
            if turn.append(event, body).duplicate or record.offset < self._committed:
                continue
            fresh.append(change := turn.batch.changes[-1])
            if change.may_issue_commands:
                for command in change.commands():
                    self._emit(edits, record, layout.command(command, event, record))
            for message in relayed(change):
                self._emit(edits, record, layout.event(message.subject, encode(message)))
            if change.after.failed or change.after.holes or change.after.parts.rewinds:
                for update in change.case_updates():
                    awaited = awaited_by(change.after, change.after.steps[update.case.step])
                    self._emit(edits, record, layout.case(update, event, awaited))
        return fresh

    def _keep_in_touch(self, now: float, offset: int) -> bool:
        """Whether all that is in the partition has been read, as of just now. A gap in that starts a grace period."""
        pulse = self.pulse
        if pulse is None or not self.is_heard(now) or offset < pulse.end:
            return False
        silence = None if self._in_touch_at is None else pulse.heard_at - self._in_touch_at
        if silence is None or silence > _SILENCE_SECONDS or self._engine.deadlines_from == -NEVER:
            shortest, longest = _GRACE_SECONDS
            self._engine.grant_grace(min(max(silence or 0.0, shortest), longest))
        self._in_touch_at = pulse.heard_at
        return True


def _proposed_again_if_lost(error: BaseException | None) -> None:
    if error is not None and not is_passing(error):  # An outage is told once, elsewhere.
        logger.warning("A decision was not written, and will be made again: %r", error)
