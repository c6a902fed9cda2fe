"""Ends a processor that is alive but stuck, or whose ledger topic has been tampered with."""

import asyncio
import logging
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING

from rollback_processors.kafka.topics import Inspector, LedgerDamaged, LedgerTopic, changed_partitions, lost_events
from rollback_producers.errors import LedgerUnavailable
from rollback_producers.threads import HandlerThreads

if TYPE_CHECKING:
    from rollback_processors.metrics import Metrics

logger = logging.getLogger("rollback_ledger")

_INSPECTION_SECONDS = 5.0
_STALL_SECONDS = 120.0


class Watchdog:
    """It asks over a connection of its own. While that gets no answer either, the brokers are at fault, not we."""

    def __init__(
        self, inspector: Inspector, ledger: LedgerTopic, symptoms: Callable[[], set[str]], metrics: "Metrics | None"
    ) -> None:
        self._inspector = inspector
        self._ledger = ledger
        self._symptoms = symptoms
        self._metrics = metrics

    async def run(self) -> None:
        threads = HandlerThreads()  # Daemons, so that a request to an absent broker does not hold up the exit.
        since: dict[str, float] = {}
        told = None
        while True:
            try:
                inspection = threads.submit(self._inspect)
                await inspection.wait_async()
                inspection.result()
                told = None
            except LedgerDamaged:
                raise
            except LedgerUnavailable as error:
                if type(error) is not told:
                    logger.warning("%s", error)
                told = type(error)
                since.clear()
            now = monotonic()
            since = {symptom: since.get(symptom, now) for symptom in self._symptoms()}
            if stuck := sorted(symptom for symptom, began in since.items() if now - began > _STALL_SECONDS):
                raise LedgerUnavailable(
                    f"The processor has been stuck for {_STALL_SECONDS:g} s while Kafka answers: {stuck[0]}. "
                    "It ends so that another can take over. Start it again."
                )
            await asyncio.sleep(_INSPECTION_SECONDS)

    def _inspect(self) -> None:
        inspector, cluster = self._inspector, self._inspector.cluster
        current = inspector.ledger()
        if current.id != self._ledger.id:
            raise lost_events(cluster)
        if len(current.ends) != len(self._ledger.ends):
            raise changed_partitions(cluster, len(self._ledger.ends), len(current.ends))
        if self._metrics is not None:
            name = cluster.topics.dead_letter
            partitions = len(inspector.require([name])[name]["partitions"])
            self._metrics.note_dead_letters(sum(inspector.offsets(name, partitions)))
