"""The processor on Kafka: it owns some partitions, keeps their timers, and stops rather than go on wrongly."""

import asyncio
import logging
import signal
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING, Any

from aiokafka.errors import KafkaError
from faust.types import TP

from rollback_processors.kafka.copies import Copy
from rollback_processors.kafka.faust_app import App, Fetched
from rollback_processors.kafka.partitions import ConfirmationPartition, LedgerPartition, Partition, Pulse
from rollback_processors.kafka.records import Layout
from rollback_processors.kafka.starting import wait_for_brokers
from rollback_processors.kafka.topics import Inspector, LedgerTopic, changed_partitions
from rollback_processors.kafka.watchdog import Watchdog
from rollback_producers.errors import LedgerUnavailable
from rollback_producers.kafka.cluster import Cluster
from rollback_producers.kafka.writer import Writer

if TYPE_CHECKING:
    from rollback_processors.metrics import Metrics

logger = logging.getLogger("rollback_ledger")

_TICK_SECONDS = 0.1
_COMMIT_SECONDS = 1.0
_LAG_SECONDS = 1.0
_SECONDS_FOR_LAST_COMMIT = 2.0
_SECONDS_TO_STOP = 5.0


def run_processor(cluster: Cluster, on_ready: Callable[[], None], metrics: "Metrics | None" = None) -> None:
    """Until SIGINT or SIGTERM. `on_ready` is called once, when its first partitions have caught up."""

    async def main(inspector: Inspector, ledger: LedgerTopic, writer: Writer) -> None:
        processor = Processor(inspector, ledger, writer, on_ready, metrics)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, processor.stop)
        await processor.run()

    def connect() -> tuple[Inspector, LedgerTopic, Writer]:
        with ExitStack() as trying:
            inspector = trying.enter_context(closing(Inspector(cluster)))
            inspector.require(cluster.topics.all)
            ledger = inspector.ledger()
            inspector.check_partition_count(ledger)
            writer = Writer(cluster)
            trying.pop_all()
        return inspector, ledger, writer

    inspector, ledger, writer = wait_for_brokers(connect)
    with closing(inspector), closing(writer):
        asyncio.run(main(inspector, ledger, writer))


class Processor:
    def __init__(
        self,
        inspector: Inspector,
        ledger: LedgerTopic,
        writer: Writer,
        on_ready: Callable[[], None],
        metrics: "Metrics | None",
    ) -> None:
        self._ledger = ledger
        self._cluster = cluster = inspector.cluster
        self._inspector = inspector
        self._writer = writer
        self._layout = Layout(cluster.topics, len(self._ledger.ends))
        self._on_ready: Callable[[], None] | None = on_ready
        self._metrics = metrics
        self._app = App(cluster, self)
        self._opened: dict[TP, Partition] = {}
        self._owned: dict[TP, Partition] | None = None
        """`None` during a rebalance, when no timer fires."""
        self._assignment: set[TP] | None = None
        self._assignment_changed = asyncio.Event()
        self._caught_up: set[TP] = set()
        self._committed: dict[TP, int] = {}
        self._wake = asyncio.Event()
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self) -> None:
        watchdog = Watchdog(self._inspector, self._ledger, self._symptoms, self._metrics)
        jobs = (
            self._app.start(),
            self._follow_assignments(),
            self._keep_time(),
            self._keep_committing(),
            self._keep_fetching(),
            watchdog.run(),
        )
        tasks = [asyncio.create_task(self._guard(job)) for job in jobs]
        try:
            await self._ended
            await self.revoked()
        finally:
            self._owned = None
            for task in tasks:
                task.cancel()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._app.stop(), _SECONDS_TO_STOP)
            self._close(set(self._opened))

    def stop(self) -> None:
        if not self._ended.done():
            self._ended.set_result(None)

    def fail(self, error: BaseException) -> None:
        self._owned = self._assignment = None
        if not self._ended.done():
            is_kafkas = isinstance(error, KafkaError)
            self._ended.set_exception(self._cluster.explain(error) if is_kafkas else error)

    async def revoked(self) -> None:
        owned, self._owned, self._assignment = self._owned, None, None
        with suppress(TimeoutError):
            await asyncio.wait_for(self._commit(owned or {}), _SECONDS_FOR_LAST_COMMIT)

    def assigned(self, partitions: set[TP]) -> None:
        self._owned, self._assignment = None, partitions
        self._assignment_changed.set()

    def heard(self, pulses: Mapping[TP, Pulse]) -> None:
        for key, partition in (self._owned or {}).items():
            partition.pulse = pulses.get(key)

    def fetched(self, batch: Fetched) -> None:
        partition = (self._owned or {}).get(batch.partition)
        if partition is not None and batch.start <= partition.offset < batch.end:
            partition.turn(
                time.monotonic(), [each for each in batch.records if each.offset >= partition.offset], batch.end
            )
            self._report_progress(batch.partition, partition)
            self._wake.set()

    async def _guard(self, job: Coroutine[Any, Any, None]) -> None:
        try:
            await job
        except Exception as error:
            self.fail(error)

    async def _follow_assignments(self) -> None:
        is_told = False
        while await self._assignment_changed.wait():
            self._assignment_changed.clear()
            try:
                await self._take_up(self._assignment)
                is_told = False
            except (KafkaError, TimeoutError) as error:
                if not is_told:
                    logger.warning("Could not take up the assigned partitions yet: %r", error)
                is_told = True
                await asyncio.sleep(_COMMIT_SECONDS)
                self._assignment_changed.set()

    async def _take_up(self, assignment: set[TP] | None) -> None:
        if assignment is None:
            return
        self._owned = None
        self._close(self._opened.keys() - assignment | self._deleted())
        for key in sorted(assignment):
            if key not in self._opened:
                self._opened[key] = await asyncio.to_thread(self._open, key)
            self._committed[key] = await self._app.committed(key) or 0
            self._opened[key].resume(self._committed[key])
        if self._assignment is assignment:
            self._owned = dict(self._opened)
            await self._app.seek({key: partition.offset for key, partition in self._opened.items()})
            logger.info("Now processing %s.", ", ".join(f"{t}:{n}" for t, n in sorted(assignment)) or "nothing")

    def _open(self, key: TP) -> Partition:
        if key.topic == self._cluster.topics.confirmations:
            return ConfirmationPartition(self._cluster, self._layout, self._writer)
        if key.partition >= self._layout.partitions:
            raise changed_partitions(self._cluster, self._layout.partitions, len(self._inspector.ledger().ends))
        copy = Copy(self._cluster, self._ledger, f"partition-{key.partition}")
        return LedgerPartition(key.partition, copy, self._cluster, self._layout, self._writer)

    def _deleted(self) -> set[TP]:
        """Those whose file has gone from the state folder. They are read again into a new one."""
        return {
            key for key, each in self._opened.items() if isinstance(each, LedgerPartition) and each.copy.is_deleted()
        }

    def _close(self, keys: set[TP]) -> None:
        for key in keys:
            partition = self._opened.pop(key)
            if self._metrics is not None and isinstance(partition, LedgerPartition):
                self._metrics.drop_partition(key.partition)
            self._caught_up.discard(key)
            partition.close()

    async def _keep_time(self) -> None:
        while True:
            if self._app.crashed:
                raise self._app.crash_reason or LedgerUnavailable("Faust has crashed.")
            wake_at = time.monotonic() + _TICK_SECONDS
            for key, partition in (self._owned or {}).items():
                now = time.monotonic()
                if partition.wake_at(now) <= now:
                    partition.turn(now)
                wake_at = min(wake_at, partition.wake_at(now))
                if partition.lag == 0 and key not in self._caught_up:
                    self._note_caught_up(key, partition)
            if self._on_ready is not None and self._owned is not None and self._caught_up >= self._owned.keys():
                self._on_ready()
                self._on_ready = None
            self._wake.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(max(0.0, wake_at - time.monotonic())):
                    await self._wake.wait()

    def _note_caught_up(self, key: TP, partition: Partition) -> None:
        self._caught_up.add(key)
        if self._metrics is not None and isinstance(partition, LedgerPartition):
            self._metrics.add_partition(key.partition, partition.database)

    def _report_progress(self, key: TP, partition: Partition) -> None:
        if self._metrics is not None and isinstance(partition, LedgerPartition):
            self._metrics.note_progress(key.partition, partition.lag or 0)

    async def _keep_fetching(self) -> None:
        behind: set[tuple[TP, int]] = set()
        while True:
            await asyncio.sleep(_LAG_SECONDS)
            if self._owned is None:
                with suppress(TimeoutError):
                    await self._app.check_group()
            heard = {key: each for key, each in (self._owned or {}).items() if each.is_heard(time.monotonic())}
            was_behind, behind = behind, {(key, each.offset) for key, each in heard.items() if each.lag}
            # Lag that stands still means that Faust dropped a batch, as it may around a rebalance. So seek again.
            if behind & was_behind or self._deleted():
                self._assignment_changed.set()
            for key, partition in heard.items():
                if partition.lag == 0:
                    self._report_progress(key, partition)

    async def _keep_committing(self) -> None:
        while True:
            await asyncio.sleep(_COMMIT_SECONDS)
            await self._commit(self._owned or {})

    async def _commit(self, owned: Mapping[TP, Partition]) -> None:
        finished = {key: partition.finished_before() for key, partition in owned.items()}
        if moved := {key: offset for key, offset in finished.items() if offset > self._committed[key]}:
            # A commit that is lost only means that a successor sends some messages again.
            with suppress(KafkaError, TimeoutError):
                await self._app.commit_offsets(moved)
                self._committed.update(moved)

    def _symptoms(self) -> set[str]:
        """What would be a fault if it stayed exactly so."""
        if self._owned is None:
            return {"it has no place in its consumer group"}
        now = time.monotonic()
        return {f"{t}:{n} {each}" for (t, n), partition in self._owned.items() for each in partition.symptoms(now)}
