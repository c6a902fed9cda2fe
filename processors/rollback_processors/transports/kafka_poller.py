"""As much of the Kafka log as a poller needs, with no copy: commands come in, and confirmations go out."""

from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from rollback_processors.kafka.awaiting_cases import AwaitingCases
from rollback_processors.kafka.probe_queue import ProbeQueue
from rollback_processors.kafka.records import Layout
from rollback_processors.kafka.topics import Inspector
from rollback_producers.kafka.cluster import Cluster
from rollback_producers.kafka.writer import Writer
from rollback_producers.pending import Pending
from rollback_producers.ports import Log, Receipt, Taker
from rollback_producers.waiting import Waits
from rollback_schemas.envelope import Event, encode
from rollback_schemas.events import Confirmation, UndoResumed
from rollback_schemas.questions import Answer, Need, Question, SightFor, Stalled, StalledSteps
from rollback_schemas.resources import Sight
from rollback_schemas.vocabulary import Obstacle

_NO_SIGHT = Sight(Obstacle.NO_COPY, "A poller cannot see the resource's other steps, so it leaves this to a worker.")


class KafkaPollerLog(Log):
    """It reads nothing back, so a receipt says only that the event is durable."""

    needs_a_processor = True

    def __init__(self, cluster: Cluster, app: str) -> None:
        self.url = cluster.url
        self._cluster = cluster
        self._queue: ProbeQueue | None = None
        self._held: dict[tuple[str, int], Need] = {}
        """The steps whose probes this poller has held back in an outage. If it dies, they ask again by themselves."""
        topics = cluster.topics
        with closing(Inspector(cluster)) as inspector:
            found = inspector.require([topics.events, topics.confirmations, topics.human_compensation])
            ends = inspector.offsets(topics.human_compensation, len(found[topics.human_compensation]["partitions"]))
        self._layout = Layout(topics, len(found[topics.events]["partitions"]))
        with ExitStack() as opened:
            self._writer = opened.enter_context(closing(Writer(cluster)))
            self._awaiting = opened.enter_context(closing(AwaitingCases(cluster, app, ends)))
            self._opened = opened.pop_all()

    def append(self, event: Event) -> Pending[Receipt]:
        body, data = encode(event), event.data
        if isinstance(data, Confirmation | UndoResumed):
            self._note_holding(event.subject, data)
        record = self._layout.confirmation if isinstance(data, Confirmation) else self._layout.event
        pending: Pending[Receipt] = Pending()
        self._writer.send(record(event.subject, body), partial(self._sent, pending))
        return pending

    async def ask(self, question: Question[Answer], waits: Waits) -> Answer:
        answer: Any
        match question:
            case SightFor():
                answer = _NO_SIGHT
            case StalledSteps():
                held = sorted(self._held.copy().values(), key=lambda need: need.action)
                answer = Stalled(self._awaiting.news(), held)
            case _:
                raise TypeError(f"A poller has no copy to answer {type(question).__name__} from.")
        return answer  # type: ignore[no-any-return]

    def serve(self, taker: Taker) -> None:
        self._queue = ProbeQueue(self._cluster, taker)

    def stop_serving(self, taker: Taker) -> None:
        if self._queue is not None:
            self._queue.stop()

    def close(self) -> None:
        self._opened.close()

    def _note_holding(self, run_id: str, data: Confirmation | UndoResumed) -> None:
        self._held.pop((run_id, data.step), None)
        if isinstance(data, UndoResumed) or data.obstacle != Obstacle.OUTAGE or self._queue is None:
            return
        if (command := self._queue.command(data.command)) is not None:
            sort = command.kind, command.action, command.reversibility, command.method
            self._held[run_id, data.step] = Need(run_id, data.step, *sort, command.site)

    def _sent(self, pending: Pending[Receipt], error: BaseException | None) -> None:
        if error is None:
            pending.set_result(Receipt(None, None))
        else:
            pending.set_exception(self._cluster.explain(error))
