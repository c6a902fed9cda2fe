"""Faust, fitted to a processor that keeps its own offsets. Every use of Faust's private API is in this module.

Faust joins the group, rebalances and feeds an agent. It must not decide what has been processed: it acknowledges an
event whose agent raised, and commits whether or not the sends succeeded. So acknowledgements are off, and each
fetched batch says where it began, which lets the agent notice one that went missing.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Coroutine, Iterable, Mapping
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import aiokafka
import faust
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.errors import (
    GroupLoadInProgressError,
    KafkaConnectionError,
    NoOffsetForPartitionError,
    OffsetOutOfRangeError,
)
from faust.app.base import BootStrategy as FaustBootStrategy
from faust.tables.manager import TableManager
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage, Message, StreamT, TransportT
from mode.threads import WorkerThread

from rollback_processors.kafka.partitions import Pulse
from rollback_processors.kafka.records import Received
from rollback_processors.kafka.topics import group_of_processors, lost_events
from rollback_producers.kafka.cluster import Cluster

T = TypeVar("T")

_FETCH_WAIT_MS = 200
"""Also how often an idle broker answers, which is how the processor knows that it is there."""
_REQUEST_SECONDS = 10.0
_SECONDS_TO_LEAVE = 2.0
_SECONDS_BETWEEN_STARTS = 0.5
_SECONDS_WHILE_LOADING = 0.1


class Fetched(NamedTuple):
    """All the records of one partition from `start` to just before `end`."""

    partition: TP
    start: int
    end: int
    records: list[Received]


class Reader(Protocol):
    """The processor, as Faust sees it. All of this is called on the app's event loop."""

    async def revoked(self) -> None: ...

    def assigned(self, partitions: set[TP]) -> None:
        """Nothing is fetched from them until they have been sought."""

    def heard(self, pulses: Mapping[TP, Pulse]) -> None: ...

    def fetched(self, batch: Fetched) -> None: ...

    def fail(self, error: BaseException) -> None: ...


class App(faust.App):
    class BootStrategy(FaustBootStrategy):
        enable_kafka_producer = False  # It is not idempotent. The processor writes with kafka-python.

    def __init__(self, cluster: Cluster, reader: Reader) -> None:
        self.cluster = cluster
        self.reader = reader
        super().__init__(
            group_of_processors(cluster),
            broker=[f"kafka://{server}" for server in cluster.servers],
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            stream_wait_empty=False,
            stream_recovery_delay=0,
            key_serializer="raw",
            value_serializer="raw",
            TableManager=_NoTables,
            loop=asyncio.get_running_loop(),
        )
        self.agent(self.topic(cluster.topics.events, cluster.topics.confirmations, acks=False))(self._process)
        self.on_partitions_revoked.connect(self._revoked)

    async def on_first_start(self) -> None:
        """Faust's own makes folders for tables in the working directory. We have no tables."""

    async def committed(self, partition: TP) -> int | None:
        return cast(int | None, await self._on_thread(self._thread.client.committed(_as_aiokafka(partition))))

    async def commit_offsets(self, offsets: Mapping[TP, int]) -> None:
        """Raises aiokafka's errors. Faust's own commit would crash the app on one."""
        await self._on_thread(self._thread.client.commit({_as_aiokafka(key): at for key, at in offsets.items()}))

    async def seek(self, offsets: Mapping[TP, int]) -> None:
        await self._on_thread(self._thread.start_from(offsets))

    async def check_group(self) -> None:
        """Raises what keeps us out of the group. Faust never looks, and would stay alive and idle."""
        await self._on_thread(self._thread.check_group())

    @property
    def _thread(self) -> "_ConsumerThread":
        return cast(_ConsumerThread, cast(_Consumer, self.consumer)._thread)

    async def _on_thread(self, call: Coroutine[Any, Any, T]) -> T:
        async with asyncio.timeout(_REQUEST_SECONDS):
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call, self._thread.thread_loop))

    async def _process(self, stream: StreamT[Any]) -> None:
        async for event in stream.events():
            try:
                for batch in cast(_Parcel, event.message).batches:
                    self.reader.fetched(batch)
            except Exception as error:
                # Faust would start the agent again, and go on without the batch.
                self.reader.fail(error)

    async def _revoked(self, *_: object, **__: object) -> None:
        await self.reader.revoked()

    def _new_transport(self) -> TransportT:
        return _Transport(self.conf.broker_consumer, self)


class _Parcel(ConsumerMessage):
    """A whole fetch as one Faust message. Its offset is always 0, so that Faust never drops it as already read."""

    def __init__(self, batches: list[Fetched], generation: int) -> None:
        topic, number = first = batches[0].partition
        super().__init__(topic, number, 0, 0.0, 0, None, None, b"", None, tp=first, generation_id=generation)
        self.batches = batches


class _DaemonThread(WorkerThread):
    """Faust would wait for ever on a consumer that cannot reach a broker to leave its group."""

    def start(self) -> None:
        self.daemon = True
        super().start()

    def stop(self) -> None:
        self.join(_SECONDS_TO_LEAVE)


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    Worker = _DaemonThread

    def __post_init__(self) -> None:
        super().__post_init__()
        self.cursors: dict[TP, int] = {}
        """Where the next batch begins, for each partition that has been sought since the last rebalance."""

    @property
    def client(self) -> aiokafka.AIOKafkaConsumer:
        return self._ensure_consumer()

    async def on_start(self) -> None:
        """Faust's own crashes the app if the brokers have gone since the processor checked them."""
        while not self.should_stop:
            try:
                await super().on_start()
                _wait_out_loading(self.client._coordinator)
                return
            except KafkaConnectionError:
                await self.client.stop()
                await asyncio.sleep(_SECONDS_BETWEEN_STARTS)

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        self.cursors.clear()
        await super().on_partitions_revoked(revoked)

    async def start_from(self, offsets: Mapping[TP, int]) -> None:
        for partition, offset in offsets.items():
            self.client.seek(_as_aiokafka(partition), offset)
            self.cursors[partition] = offset

    async def check_group(self) -> None:
        if self._consumer is not None and self._consumer._coordinator is not None:
            self._consumer._coordinator.check_errors()

    async def fetch(self) -> tuple[list[Fetched], dict[TP, Pulse]]:
        client = self.client
        try:
            records = await client.getmany(timeout_ms=_FETCH_WAIT_MS)
        except NoOffsetForPartitionError:
            return [], {}  # It is about to be sought.
        except OffsetOutOfRangeError as error:
            await self._skip_expired(error.args[0])
            return [], {}
        batches, pulses = [], {}
        assignment = client.assignment()
        for partition, start in list(self.cursors.items()):
            key = _as_aiokafka(partition)
            if key not in assignment:
                continue
            self.cursors[partition] = end = await client.position(key)
            if end > start:
                batches.append(Fetched(partition, start, end, records.get(key, [])))
            if (heard_at := client.last_poll_timestamp(key)) is not None:
                # aiokafka stamps it by the wall clock. A step of that misdates one pulse at most.
                silence = abs(time.time() - heard_at / 1000)
                pulses[partition] = Pulse(time.monotonic() - silence, client.highwater(key))
        return batches, pulses

    async def _skip_expired(self, partitions: Iterable[aiokafka.TopicPartition]) -> None:
        """Old confirmations expire, and would answer nothing by now. The ledger may lose nothing."""
        cluster = cast(App, self.app).cluster
        for partition in partitions:
            if TP(*partition) not in self.cursors:
                continue
            if partition.topic == cluster.topics.events:
                raise lost_events(cluster)
            self.client.seek(partition, (await self.client.beginning_offsets([partition]))[partition])

    def _create_worker_consumer(self, transport: driver.Transport) -> aiokafka.AIOKafkaConsumer:
        cluster = cast(App, self.app).cluster
        session_ms = round(cluster.settings.session_timeout * 1000)
        return aiokafka.AIOKafkaConsumer(
            bootstrap_servers=cluster.servers,
            client_id="rollback-ledger-processor",
            group_id=group_of_processors(cluster),
            partition_assignment_strategy=[RoundRobinPartitionAssignor],
            enable_auto_commit=False,
            auto_offset_reset="none",
            fetch_max_wait_ms=_FETCH_WAIT_MS,
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(1_000, session_ms // 6),
            request_timeout_ms=session_ms + round(_REQUEST_SECONDS * 1000),
            **cluster.login.options(for_aiokafka=True),
        )

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust's warnings about slow commits assume its own offsets. The processor has a watchdog."""


class _Consumer(driver.Consumer):
    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def perform_seek(self) -> None:
        """Faust calls this last in a rebalance, to go to the group's offsets. An earlier seek would be undone."""
        cast(App, self.app).reader.assigned(self.assignment())

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, Message]]:
        app, thread = cast(App, self.app), cast(_ConsumerThread, self._thread)
        try:
            batches, pulses = await thread.call_thread(thread.fetch)
        except Exception as error:
            if not app.should_stop:
                app.reader.fail(error)
            await self.sleep(timeout)
            return
        if not self.flow_active:
            await self.wait(self.can_resume_flow.wait())
        app.reader.heard(pulses)
        if batches:
            yield batches[0].partition, _Parcel(batches, app.consumer_generation_id)


class _Transport(driver.Transport):
    Consumer = _Consumer


class _NoTables(TableManager):
    async def on_start(self) -> None:
        """Faust's own first sleeps for a second, in case tables are still being declared."""
        await self._update_channels()
        await self.recovery.start()


def _wait_out_loading(coordinator: Any) -> None:
    """A restarted broker says for a moment that it is loading the group. aiokafka takes that for fatal in the answer
    to a heartbeat or a sync, though it does try again after a request that fails."""
    send = coordinator._send_req

    async def send_or_fail(request: Any) -> Any:
        answer = await send(request)
        if getattr(answer, "error_code", None) == GroupLoadInProgressError.errno:
            await asyncio.sleep(_SECONDS_WHILE_LOADING)
            raise GroupLoadInProgressError
        return answer

    coordinator._send_req = send_or_fail


def _as_aiokafka(partition: TP) -> aiokafka.TopicPartition:
    return aiokafka.TopicPartition(*partition)
