"""One process's metrics: what it watches, the thread that counts, and the port that serves them."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

from prometheus_client import CollectorRegistry, generate_latest, start_http_server
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from rollback_processors.metrics.counts import Key
from rollback_processors.metrics.families import PREFIX, Part, gauge, ledger_families, partition_label
from rollback_processors.metrics.gauges import Progress, embedded_progress, read_gauges, suspect_tags
from rollback_processors.metrics.tally import Tally
from rollback_processors.storage import Queries
from rollback_processors.storage.database import Database
from rollback_processors.transports.local import LocalLog
from rollback_processors.transports.sqlite import SqliteLog
from rollback_schemas.errors import InvalidInput, LedgerError

logger = logging.getLogger("rollback_ledger")

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
LOOPBACK = "127.0.0.1"

_SECONDS_BETWEEN_COUNTS = 5.0
_SECONDS_BETWEEN_AUDITS = 60.0
_SECONDS_TO_CATCH_UP = 2.0
"""A scrape counts new events for at most this long."""
_SECONDS_TO_STOP = 2.0


@dataclass
class _Source:
    queries: Queries
    tally: Tally
    synced: bool
    """The store holds all of the log's history."""
    counted: bool = False
    """The tally has been through that history. Totals that were still climbing would look like new work."""


class Metrics(Collector):
    """Give it a log to report the whole ledger. A Kafka processor gives none, and reports its partitions."""

    def __init__(self, log: LocalLog | None = None) -> None:
        self._log = log
        self._embedded = isinstance(log, SqliteLog)
        self._steady_clock = log.clock if isinstance(log, SqliteLog) else None
        self._sources: dict[int | None, _Source] = {}
        self._progress: dict[int | None, Progress] = {}
        self._dead_letters: int | None = 0 if self._embedded else None
        self._suspect_tags: dict[Key, float] = {}
        self._audited_position, self._audit_at = 0, 0.0
        if log is not None:
            source = self._sources[None] = _Source(log.queries, Tally(log.queries.database), synced=self._embedded)
            log.on_changes = source.tally.offer
        self.registry = CollectorRegistry()
        self.registry.register(self)
        self._closing = ExitStack()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._keep_counting, name="rollback-ledger-metrics", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def serve(self, port: int, host: str = LOOPBACK) -> int:
        """Answer scrapes until `close`. Returns the port, which the system picks if given 0."""
        if isinstance(port, bool) or not isinstance(port, int) or not 0 <= port <= 65_535:
            raise InvalidInput(f"The metrics port must be a whole number up to 65535, not {port!r}.")
        if not isinstance(host, str) or not host.strip():
            raise InvalidInput(f"The metrics host must be an address such as {LOOPBACK}, not {host!r}.")
        try:
            server, _ = start_http_server(port, host, self.registry)
        except (OSError, UnicodeError) as error:
            raise LedgerError(
                f"Cannot serve metrics on {host}, port {port}: {getattr(error, 'strerror', None) or error}. "
                "Give each process a free port, on an address of this machine."
            ) from None
        self._closing.callback(server.server_close)
        self._closing.callback(server.shutdown)
        return server.server_port

    def render(self) -> bytes:
        """The text of one scrape. It blocks, so keep it off an event loop."""
        return generate_latest(self.registry)

    def close(self) -> None:
        """Call this before the log or the stores are closed."""
        self._stop.set()
        if self._log is not None:
            self._log.on_changes = None
        self._closing.close()
        self._thread.join(_SECONDS_TO_STOP)

    def add_partition(self, partition: int, database: Database) -> None:
        """Report a partition's store from now on. It must have caught up with the topic."""
        self._sources[partition] = _Source(Queries(database), Tally(database), synced=True)

    def drop_partition(self, partition: int) -> None:
        """Report nothing more about a partition that this processor has lost."""
        self._sources.pop(partition, None)
        self._progress.pop(partition, None)

    def note_progress(self, partition: int, lag: int) -> None:
        """The processor has just handled records of this partition, or found that none are waiting."""
        self._progress[partition] = Progress(lag, time.time())

    def note_dead_letters(self, total: int) -> None:
        """`total` is how many records the dead-letter topic has ever been given."""
        self._dead_letters = total

    def collect(self) -> Iterator[Metric]:
        give_up_at = time.monotonic() + _SECONDS_TO_CATCH_UP
        parts = {partition: self._read(partition, source, give_up_at) for partition, source in self._watched()}
        yield from ledger_families([part for part in parts.values() if part is not None])
        yield gauge(
            "caught_up",
            "1 if this process has read the ledger's history. At 0 it reports no totals.",
            ["partition"],
            {(partition_label(partition),): float(part is not None) for partition, part in parts.items()},
        )
        yield gauge(
            "suspect_tags",
            "Findings of the catalog audit, refreshed about once a minute.",
            ["action", "suspicion"],
            self._suspect_tags if parts.get(None) else {},
        )
        yield from self._processor_families()

    def _watched(self) -> list[tuple[int | None, _Source]]:
        return list(self._sources.copy().items())

    def _read(self, partition: int | None, source: _Source, give_up_at: float) -> Part | None:
        if not source.synced:
            return None
        try:
            while True:
                seconds_left = max(0.0, give_up_at - time.monotonic())
                reached_end = source.tally.advance(patience=seconds_left)
                if reached_end or not seconds_left:
                    break
            source.counted = source.counted or reached_end
            if self._steady_clock is not None:
                self._progress[None] = embedded_progress(source.queries, self._steady_clock)
            if not source.counted:
                return None
            return Part(partition, source.tally.totals | read_gauges(source.queries, time.time()))
        except LedgerError as error:
            self._complain(partition, source, error)
            return None

    def _processor_families(self) -> Iterator[Metric]:
        progress = {(partition_label(partition),): item for partition, item in self._progress.copy().items()}
        yield gauge(
            "processor_lag",
            "Work that waits for the processor: records on Kafka, and runs that are due on SQLite.",
            ["partition"],
            {key: item.lag for key, item in progress.items()},
        )
        yield gauge(
            "last_progress_timestamp_seconds",
            "When the processor last did work, or had none waiting.",
            ["partition"],
            {key: item.at for key, item in progress.items()},
        )
        if self._dead_letters is not None:
            yield CounterMetricFamily(f"{PREFIX}dead_letters", "Records that could not be read.", self._dead_letters)

    def _keep_counting(self) -> None:
        """Work through history and through bursts here, so that a scrape finds little left to do."""
        while not self._stop.is_set():
            for partition, source in self._watched():
                try:
                    self._count(source)
                    if partition is None:
                        self._audit_if_due(source)
                except Exception as error:
                    self._complain(partition, source, error)
            self._stop.wait(_SECONDS_BETWEEN_COUNTS)

    def _count(self, source: _Source) -> None:
        if self._log is not None:
            try:
                self._log.sync()
            except LedgerError:
                source.synced = source.counted = False  # A copy that has lost its log would report stale gauges.
                raise
            source.synced = True
        while not self._stop.is_set():
            reached_end = source.tally.advance()
            source.tally.save_if_due()
            if reached_end:
                source.counted = True
                return

    def _audit_if_due(self, source: _Source) -> None:
        position = source.tally.position
        if position != self._audited_position and time.monotonic() >= self._audit_at and not self._stop.is_set():
            self._suspect_tags = suspect_tags(source.queries, source.tally.totals)
            self._audited_position, self._audit_at = position, time.monotonic() + _SECONDS_BETWEEN_AUDITS

    def _complain(self, partition: int | None, source: _Source, error: Exception) -> None:
        if self._sources.get(partition) is source and not self._stop.is_set():
            logger.warning("Metrics cannot read the ledger: %s", error, exc_info=not isinstance(error, LedgerError))
