"""Follows the whole ledger topic into a local store, and tells writers what their events did there."""

import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from copy import copy
from math import inf
from time import monotonic

from kafka import TopicPartition
from kafka.errors import KafkaError, OffsetOutOfRangeError

from rollback_processors.engine import Engine, Turn
from rollback_processors.kafka.copies import Copy
from rollback_processors.kafka.readback import Readback
from rollback_processors.kafka.records import Layout, Received
from rollback_processors.kafka.topics import Inspector, lost_events
from rollback_processors.storage.batch import Batch
from rollback_producers.clock import Clock
from rollback_producers.errors import LedgerUnavailable
from rollback_producers.kafka.cluster import Cluster, is_passing
from rollback_producers.kafka.consumer import Consumer
from rollback_producers.ports import Receipt
from rollback_schemas.errors import InvalidInput, LedgerError

logger = logging.getLogger("rollback_ledger")

_POLL_MS = 250
_RECORDS_PER_BATCH = 2_000
_SECONDS_AFTER_AN_ERROR = 1.0
_SECONDS_BETWEEN_LOOKS = 0.5


class _Ends:
    """Asks for the end offsets one request at a time. Callers share the first that is sent after they came."""

    def __init__(self, ask: Callable[[], list[int]]) -> None:
        self._ask = ask
        self._turn = threading.Lock()
        self._requests = self._answered = 0
        self._answer: list[int] = []
        self._failure: LedgerUnavailable | None = None
        self._failed_at = -inf

    def fetch(self) -> list[int]:
        came_at, requests_before = monotonic(), self._requests
        with self._turn:
            if self._failure is not None and self._failed_at > came_at:
                raise copy(self._failure)  # Or each would wait out a timeout of its own, in turn.
            if self._answered <= requests_before:
                self._requests += 1
                try:
                    self._answer, self._answered = self._ask(), self._requests
                except LedgerUnavailable as error:
                    self._failure, self._failed_at = error, monotonic()
                    raise
            return self._answer


class Follower:
    def __init__(self, cluster: Cluster, inspector: Inspector, announce: Callable[[Batch], None]) -> None:
        """`announce` gets each committed batch on the follower's thread, under `lock` and before its receipts."""
        self._cluster = cluster
        self._announce = announce
        ledger = inspector.ledger()
        self.layout = Layout(cluster.topics, len(ledger.ends))
        self._ends = _Ends(lambda: inspector.offsets(cluster.topics.events, len(ledger.ends)))
        self.readback = Readback(cluster.settings.timeout)
        self.lock = threading.RLock()
        """The store does not change while this is held."""
        self._progress = threading.Condition()
        self._trouble: LedgerUnavailable | None = None
        self._closed = threading.Event()
        with ExitStack() as opened:
            self.copy = opened.enter_context(closing(Copy(cluster, ledger, "ledger")))
            self.engine = Engine(self.copy.store, Clock())
            with self.engine.turn():
                pass  # It sets the clock.
            if not (reached := self.copy.progress.next_offsets()):
                inspector.check_partition_count(ledger)
            self._offsets = dict.fromkeys(range(self.layout.partitions), 0) | reached
            self._consumer = cluster.consumer(auto_offset_reset="none", max_poll_records=_RECORDS_PER_BATCH)
            opened.pop_all()
        self._thread = threading.Thread(target=self._follow, name="rollback-ledger-log", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def sync(self, on_wait: Callable[[int, int], None] | None = None) -> None:
        """However long the topic is, this fails only if reading it stands still for the timeout.

        While it lasts, `on_wait` is told now and then how many records have been read, and how many there are.
        """
        before = self._offsets
        ends = dict(enumerate(self._ends.fetch()))
        if any(before[number] > end for number, end in ends.items()):
            raise lost_events(self._cluster)
        moved_at = monotonic()
        while not self.reach(ends, _SECONDS_BETWEEN_LOOKS):
            if self._offsets != before:
                before, moved_at = self._offsets, monotonic()
                if on_wait is not None:
                    on_wait(sum(min(before[number], end) for number, end in ends.items()), sum(ends.values()))
            elif monotonic() - moved_at >= self._cluster.settings.timeout:
                raise self._cluster.silence()

    def reach(self, offsets: Mapping[int, int], timeout: float) -> bool:
        """Wait until everything before these offsets is in the store."""

        def reached() -> bool:
            if all(self._offsets.get(number, offset) >= offset for number, offset in offsets.items()):
                return True
            if self._trouble is not None:
                raise LedgerUnavailable(str(self._trouble))
            return False

        with self._progress:
            return self._progress.wait_for(reached, timeout)

    def close(self) -> None:
        """The thread closes its consumer when its poll ends, which is not worth waiting for."""
        with self.lock:
            self._closed.set()
            self.copy.close()
        if self._thread.ident is None:
            self._consumer.close()
        self._fail(LedgerUnavailable(f"The ledger {self._cluster.url} was closed before Kafka answered."))

    def _follow(self) -> None:
        consumer = self._consumer
        partitions = [TopicPartition(self.layout.topics.events, number) for number in self._offsets]
        with closing(consumer):
            consumer.assign(partitions)
            while not self._closed.is_set():
                try:
                    for partition in partitions:
                        consumer.seek(partition, self._offsets[partition.partition])
                    while not self._closed.is_set():
                        self._read(consumer, partitions)
                except Exception as error:
                    self._report(error)
                    self._closed.wait(_SECONDS_AFTER_AN_ERROR)

    def _read(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self.readback.give_up(self._cluster.silence, only_overdue=True)
        fetched: dict[TopicPartition, list[Received]] = consumer.poll_sparingly(_POLL_MS)
        if fetched:
            moved = {partition.partition: records[-1].offset + 1 for partition, records in fetched.items()}
        else:
            # Transaction markers take up offsets, but are not handed over as records.
            positions = {partition.partition: consumer.position(partition, timeout_ms=0) for partition in partitions}
            moved = {number: at for number, at in positions.items() if at and at > self._offsets[number]}
        if not moved:
            return
        with self.lock:
            if self._closed.is_set():
                return
            with self.engine.turn() as turn:
                outcomes = [(record.value, self._fold(turn, record)) for r in fetched.values() for record in r]
                self.copy.progress.advance(turn.batch, moved)
            try:
                self._announce(turn.batch)
            except Exception:
                logger.exception("A watcher of the ledger failed.")
            with self._progress:
                self._offsets, self._trouble = self._offsets | moved, None
                self._progress.notify_all()
        for body, outcome in outcomes:
            if body is not None and outcome is not None:
                self.readback.settle(body, outcome)

    def _fold(self, turn: Turn, record: Received) -> Receipt | InvalidInput | None:
        try:
            event, body, partition = self.layout.read(record, self.readback.event_of(record.value))
        except InvalidInput as error:
            stand_in = self.layout.stand_in(record, error)
            if stand_in is not None and stand_in.partition == record.partition:
                turn.append(stand_in.event, stand_in.body)
            return error
        return turn.append(event, body) if partition == record.partition else None

    def _report(self, error: Exception) -> None:
        if is_passing(error):
            return
        trouble = (
            lost_events(self._cluster) if isinstance(error, OffsetOutOfRangeError) else self._cluster.explain(error)
        )
        if str(trouble) != str(self._trouble) and not self._closed.is_set():
            logger.error("%s", trouble, exc_info=not isinstance(error, LedgerError | KafkaError))
        self._fail(trouble)

    def _fail(self, trouble: LedgerUnavailable) -> None:
        with self._progress:
            self._trouble = trouble
            self._progress.notify_all()
        self.readback.give_up(lambda: LedgerUnavailable(str(trouble)))
