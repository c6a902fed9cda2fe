"""Hands a poller that keeps no copy the probe commands that its consumer groups give it.

Nothing here knows whether a command is still open. That is safe: a probe only reads, and the ledger refuses an answer
that comes too late.
"""

import logging
import threading
from collections import deque
from contextlib import suppress
from functools import partial

from rollback_processors.kafka.lanes import Lane, group_for, lane_for
from rollback_processors.kafka.records import Received
from rollback_producers.kafka.cluster import Cluster
from rollback_producers.ports import Taker
from rollback_schemas.commands import Command
from rollback_schemas.envelope import decode_stored
from rollback_schemas.errors import InvalidInput
from rollback_schemas.vocabulary import CommandKind, Reversibility

logger = logging.getLogger("rollback_ledger")

_SECONDS_LOOKED_BACK = 300.0
"""Older commands have mostly been answered or have expired. One that has not is issued again."""
_SECONDS_TO_STOP = 1.0


class ProbeQueue:
    def __init__(self, cluster: Cluster, taker: Taker) -> None:
        self._topics = cluster.topics
        self._taker = taker
        self._lock = threading.RLock()
        self._waiting: dict[str, deque[Command]] = {}
        """By action."""
        self._unfinished: dict[str, Command] = {}
        self._told: set[str] = set()
        self._stopped = False
        places = {(Reversibility.STATEFUL_EXTERNAL, None), (Reversibility.STATEFUL_EXTERNAL, taker.site_id)}
        self._lanes = [
            Lane(
                cluster,
                self._topics.commands(reversibility),
                group_for(self._topics, CommandKind.PROBE, taker.app, site),
                self,
                seconds_looked_back=_SECONDS_LOOKED_BACK,
            )
            for reversibility, site in places | {(Reversibility.FILE_STATE, taker.site_id)}
        ]

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
        for lane in self._lanes:
            lane.stop()
        for lane in self._lanes:
            lane.join(_SECONDS_TO_STOP)

    def command(self, command_id: str) -> Command | None:
        return self._unfinished.get(command_id)

    def assign(self, lane: Lane, records: list[Received]) -> None:
        for record in records:
            with suppress(InvalidInput):
                command = decode_stored(record.value or b"").data
                if isinstance(command, Command) and lane_for(self._topics, command) == lane.place:
                    self._add(command)

    def before_joining(self) -> None:
        """There is no copy to catch up."""

    def is_unfinished(self, command_id: str) -> bool:
        return command_id in self._unfinished

    def note_shut_out(self, group: str, why: str) -> None:
        if why not in self._told:
            self._told.add(why)
            logger.error("Cannot join the group %s, so this poller gets no commands. %s", group, why)

    def _add(self, command: Command) -> None:
        with self._lock:
            if command.id not in self._unfinished and self._taker.fits(command):
                self._unfinished[command.id] = command
                self._waiting.setdefault(command.action, deque()).append(command)
                self._start_next(command.action)

    def _finished(self, command: Command) -> None:
        with self._lock:
            del self._unfinished[command.id]
            self._start_next(command.action)

    def _start_next(self, action: str) -> None:
        waiting = self._waiting[action]
        while waiting and not self._stopped and self._taker.room(action) > 0:
            command = waiting.popleft()
            self._taker.start(command, None, partial(self._finished, command))
