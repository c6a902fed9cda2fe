"""Hands one worker or poller its share of the open commands.

What is open, and what each command says, comes from the copy, so a superseded command is never run. Consumer
groups on the command topics say whose turn it is. A command that its group has not dealt with in good time, because
a member died or lacks the handler, is taken by whoever can: claims keep an undo from running twice.
"""

import logging
import random
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from time import monotonic

from rollback_processors.changes import Change
from rollback_processors.core import RunState
from rollback_processors.kafka.follower import Follower
from rollback_processors.kafka.lanes import Lane, lane_for
from rollback_processors.kafka.records import Received, notice_in
from rollback_processors.storage import Queries
from rollback_processors.storage.unclaimed_commands import runs_with_unclaimed_commands
from rollback_processors.views import command_of
from rollback_producers.kafka.cluster import Cluster
from rollback_producers.pending import Pending
from rollback_producers.ports import Receipt, Taker
from rollback_schemas.commands import Command
from rollback_schemas.envelope import Event
from rollback_schemas.errors import LedgerError
from rollback_schemas.vocabulary import CommandKind

logger = logging.getLogger("rollback_ledger")

_TICK_SECONDS = 0.1
_UNDO_PATIENCE_SECONDS = (0.5, 1.0)
"""A range, so that the members do not all step in at once. The shortest deadline for a claim is 2 s."""
_SECONDS_FOR_THE_COPY = 2.0
_SECONDS_TO_STOP = 1.0


@dataclass(slots=True)
class _Offer:
    command: Command
    lane: Lane
    due_at: float
    claim_sent: bool = False


class Dispatcher:
    def __init__(
        self, cluster: Cluster, follower: Follower, taker: Taker, append: Callable[[Event], Pending[Receipt]]
    ) -> None:
        self._cluster = cluster
        self._follower = follower
        self._taker = taker
        self._append = append
        self._lock = threading.Condition()
        self._lanes: dict[tuple[str, str], Lane] = {}
        # Commands by id. Each moves from waiting, through claiming if it is an undo, to running.
        self._waiting: dict[str, _Offer] = {}
        self._claiming: dict[str, _Offer] = {}
        self._running: set[str] = set()
        self._claims: Counter[str] = Counter()
        """In flight, by action."""
        self._stopping = threading.Event()
        self._stopped = False
        self._told: set[str] = set()

    def start(self, queries: Queries) -> None:
        """Under the follower's lock, so that no command falls between this and `note`."""
        with self._lock:
            for run_id in runs_with_unclaimed_commands(queries.database, self._taker.app):
                run = queries.state(run_id)
                for number in run.sets.busy:
                    step = run.steps[number]
                    if step.command is not None and step.command.worker is None:
                        self._offer(run, command_of(run, step, step.command))
        threading.Thread(target=self._tick, name="rollback-ledger-dispatcher", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()
        with self._lock:
            self._lock.notify_all()
            # A claim that counts and is then dropped would cost its step a whole lease.
            self._lock.wait_for(lambda: not self._claims.total(), _SECONDS_TO_STOP)
            self._stopped = True
        for lane in self._lanes.values():
            lane.stop()
        give_up_at = monotonic() + _SECONDS_TO_STOP
        for lane in self._lanes.values():
            lane.join(give_up_at - monotonic())

    def note(self, changes: list[Change]) -> None:
        relevant = [c for c in changes if (c.before.sets.active or c.after.sets.active) and self._is_ours(c.after)]
        with self._lock:
            fresh = []
            for change in relevant:
                self._withdraw_closed(change)
                fresh += [self._offer(change.after, command) for command in change.commands()]
            now = monotonic()
            for offer in fresh:
                if offer is not None and offer.due_at <= now:
                    self._take(offer)
            if self._waiting:
                self._lock.notify_all()

    def assign(self, lane: Lane, records: list[Received]) -> None:
        notices = list(filter(None, map(notice_in, records)))
        needed: dict[int, int] = {}
        for notice in notices:
            needed[notice.partition] = max(notice.offset + 1, needed.get(notice.partition, 0))
        # Only then does a command that the copy does not show as open count as superseded.
        self._follower.reach(needed, _SECONDS_FOR_THE_COPY)
        with self._lock:
            for notice in notices:
                offer = self._waiting.get(notice.command_id)
                if offer is not None and offer.lane is lane:
                    offer.due_at = 0.0
                    self._take(offer)

    def before_joining(self) -> None:
        self._follower.sync()

    def note_shut_out(self, group: str, why: str) -> None:
        with self._lock:
            if why not in self._told:
                self._told.add(why)
                logger.warning("Cannot join the group %s, so this process tries every command itself. %s", group, why)

    def is_running(self, command_id: str) -> bool:
        return command_id in self._running

    def is_unfinished(self, command_id: str) -> bool:
        with self._lock:
            return command_id in self._waiting or command_id in self._claiming or command_id in self._running

    def _is_ours(self, run: RunState) -> bool:
        return run.agent.app == self._taker.app

    def _withdraw_closed(self, change: Change) -> None:
        for before, step in change.steps():
            if before is None or before.command is None:
                continue
            command_id = before.command.id
            if step.command is None or step.command.id != command_id:
                self._waiting.pop(command_id, None)
                self._claiming.pop(command_id, None)
            elif step.command.worker is not None and (offer := self._waiting.get(command_id)) and not offer.claim_sent:
                del self._waiting[command_id]

    def _offer(self, run: RunState, command: Command) -> _Offer | None:
        opened = run.steps[command.step].command
        if opened is None or self._stopping.is_set() or not self._taker.fits(command):
            return None
        lane = self._lane(command)
        if not lane.joined or lane.will_get(command):
            patience = 0.0
        elif command.kind == CommandKind.UNDO:
            patience = random.uniform(*_UNDO_PATIENCE_SECONDS)
        else:
            # Probes have no claims, so a slow one looks like one that nobody took.
            patience = min(self._taker.lease, opened.order.within / 2)
        offer = self._waiting[command.id] = _Offer(command, lane, monotonic() + patience)
        return offer

    def _lane(self, command: Command) -> Lane:
        """Joined at its first command, so that agents whose runs all complete cause no rebalances."""
        key = lane_for(self._cluster.topics, command)
        if key not in self._lanes:
            self._lanes[key] = Lane(self._cluster, *key, self)
        return self._lanes[key]

    def _tick(self) -> None:
        while not self._stopping.wait(_TICK_SECONDS):
            with self._lock:
                now = monotonic()
                for offer in [offer for offer in self._waiting.values() if offer.due_at <= now]:
                    self._take(offer)
                self._lock.wait_for(lambda: self._waiting or self._stopping.is_set())

    def _take(self, offer: _Offer) -> None:
        command = offer.command
        has_room = self._taker.room(command.action) > self._claims[command.action]
        if self._stopping.is_set() or not has_room or self._waiting.pop(command.id, None) is None:
            return
        if command.kind != CommandKind.UNDO:
            self._run(command, None)
            return
        claim, asked_at = self._taker.claim(command), monotonic()
        claimed: Pending[Receipt] | None = None
        with suppress(LedgerError):
            claimed = self._append(claim)
        if claimed is None:
            self._waiting[command.id] = offer
            return
        offer.claim_sent = True
        self._claiming[command.id] = offer
        self._claims[command.action] += 1
        claimed.add_done_callback(partial(self._claimed, command, asked_at))

    def _claimed(self, command: Command, asked_at: float, claimed: Pending[Receipt]) -> None:
        with self._lock:
            self._claims[command.action] -= 1
            self._lock.notify_all()
            offer = self._claiming.pop(command.id, None)
            if offer is None or self._stopped:
                return
            if claimed.exception() is not None or monotonic() - asked_at > self._taker.lease:
                # It may not have been written, or may have lapsed. Another claim tells.
                self._waiting[command.id] = offer
            elif claimed.result().refusal is None:
                self._run(command, asked_at)

    def _run(self, command: Command, claimed_at: float | None) -> None:
        self._running.add(command.id)
        self._taker.start(command, claimed_at, partial(self._running.discard, command.id))
