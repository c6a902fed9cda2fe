"""The ledger on Kafka, as agents, workers and commands see it: a writer, and a follower that reads back."""

from contextlib import ExitStack, closing
from functools import partial

from rollback_processors.case_queues.kafka import KafkaCaseQueue
from rollback_processors.kafka.catching_up import CatchingUp
from rollback_processors.kafka.dispatcher import Dispatcher
from rollback_processors.kafka.follower import Follower
from rollback_processors.kafka.slow_opening import SlowOpening
from rollback_processors.kafka.topics import Inspector
from rollback_processors.news.in_changes import tell_of
from rollback_processors.news.interest import Interest
from rollback_processors.storage.batch import Batch
from rollback_processors.transports.local import LocalLog
from rollback_producers.errors import LedgerUnavailable
from rollback_producers.kafka.cluster import Cluster
from rollback_producers.kafka.outages import outlast_outage
from rollback_producers.kafka.writer import Writer
from rollback_producers.pending import Pending
from rollback_producers.ports import Receipt, Taker
from rollback_schemas.envelope import Event, encode
from rollback_schemas.events import Confirmation

_SECONDS_FOR_LAST_WRITES = 2.0


class KafkaLog(LocalLog):
    needs_a_processor = True

    def __init__(self, cluster: Cluster, *, is_server: bool = False) -> None:
        """Returns once the copy has caught up, since no receipt can be given before.

        If that is slow it recommends the server, unless this process is that.
        """
        self.url = cluster.url
        self._cluster = cluster
        self._dispatchers: dict[Taker, Dispatcher] = {}
        self._serving: tuple[Dispatcher, ...] = ()
        self._closed = False
        self._interest: Interest | None = None
        opening = SlowOpening(cluster.url, recommends_server=not is_server)
        outlast_outage(partial(self._open, opening), cluster.settings.timeout)

    def _open(self, opening: SlowOpening) -> None:
        cluster = self._cluster
        with ExitStack() as opened:
            inspector = opened.enter_context(closing(Inspector(cluster)))
            self._follower = opened.enter_context(closing(Follower(cluster, inspector, self._on_batch)))
            self._writer = opened.enter_context(closing(Writer(cluster)))
            super().__init__(self._follower.engine)
            self.case_queue = opened.enter_context(closing(KafkaCaseQueue(cluster, inspector)))
            self._catching_up = opened.enter_context(closing(CatchingUp(self._follower.sync)))
            self._follower.start()
            self._follower.sync(opening.report)
            self._opened = opened.pop_all()

    def append(self, event: Event) -> Pending[Receipt]:
        body = encode(event)
        self._check_open()
        if self._interest is not None:
            self._interest.note_sent(event)
        layout = self._follower.layout
        record = layout.confirmation if self._answers_our_probe(event) else layout.event
        pending = self._follower.readback.expect(event, body)
        self._writer.send(record(event.subject, body), partial(self._sent, body))
        return pending

    def sync(self) -> None:
        self._check_open()
        self._follower.sync()

    def catch_up(self) -> Pending[None]:
        self._check_open()
        return self._catching_up.ask()

    def serve(self, taker: Taker) -> None:
        dispatcher = Dispatcher(self._cluster, self._follower, taker, self.append)
        with self._follower.lock:
            self._dispatchers[taker] = dispatcher
            self._serving = tuple(self._dispatchers.values())
            dispatcher.start(self.queries)

    def stop_serving(self, taker: Taker) -> None:
        if dispatcher := self._dispatchers.get(taker):
            dispatcher.stop()
            with self._follower.lock:
                self._dispatchers.pop(taker, None)
                self._serving = tuple(self._dispatchers.values())

    def log_rollbacks(self, app: str | None = None, *, only_own: bool = False) -> None:
        """The copy has caught up by now, so none of the history is logged."""
        self._interest = Interest(app, only_own=only_own)

    def rebuild(self) -> int:
        self.sync()
        with self._follower.lock:
            return self._follower.copy.store.rebuild()

    def close(self) -> None:
        for taker in list(self._dispatchers):
            self.stop_serving(taker)
        self._closed = True
        self._follower.readback.drain(_SECONDS_FOR_LAST_WRITES)
        self._opened.close()

    def _check_open(self) -> None:
        if self._closed:
            raise LedgerUnavailable(f"The ledger {self.url} is closed. Use it inside its `with` block.")

    def _answers_our_probe(self, event: Event) -> bool:
        """Our pollers answer where outside ones do. Imported confirmations must keep their place in the ledger."""
        data = event.data
        return isinstance(data, Confirmation) and any(each.is_running(data.command) for each in self._serving)

    def _sent(self, body: bytes, error: BaseException | None) -> None:
        if error is not None:
            self._follower.readback.settle(body, self._cluster.explain(error))

    def _on_batch(self, batch: Batch) -> None:
        for dispatcher in self._serving:
            dispatcher.note(batch.changes)
        if (interest := self._interest) is not None:
            tell_of(change for change in batch.changes if interest.is_in(change.after.id, change.after.agent.app))
        self._announce(batch.changes)
        self._waiters.wake(batch.resources)
        if self._serving or self.on_commands is not None:
            self._wake_undos(batch.resources)
