"""Fetches one worker's commands by long poll, and claims each undo before it starts it."""

import logging
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable
from functools import partial
from time import monotonic

from rollback_producers.errors import AccessDenied
from rollback_producers.pending import Pending
from rollback_producers.ports import Receipt, Taker
from rollback_schemas.commands import Command
from rollback_schemas.envelope import Event
from rollback_schemas.errors import LedgerError
from rollback_schemas.exchange import LONGEST_WAIT, NextCommands, Offer, Sort
from rollback_schemas.questions import Need
from rollback_schemas.vocabulary import CommandKind

logger = logging.getLogger("rollback_ledger")

_COMMANDS_REMEMBERED = 10_000
_SECONDS_WHILE_FULL = 0.1
_SECONDS_AFTER_AN_ERROR = 1.0
_SECONDS_TO_STOP = 1.0


class Taking:
    def __init__(
        self, taker: Taker, poll: Callable[[NextCommands], Pending[Offer]], append: Callable[[Event], Pending[Receipt]]
    ) -> None:
        self.may_have_stalled_steps = False
        self._taker = taker
        self._poll = poll
        self._append = append
        self._sorts: set[Sort] = set()
        self._lock = threading.Condition()
        self._taken: OrderedDict[str, None] = OrderedDict()
        """Ids. Each of several servers offers a command, and may do so again."""
        self._claims: Counter[str] = Counter()
        """In flight, by action."""
        self._stopping = threading.Event()
        self._stopped = False
        threading.Thread(target=self._keep_taking, name="rollback-ledger-commands", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()
        with self._lock:
            # A claim that counts and is then dropped would cost its step a whole lease.
            self._lock.wait_for(lambda: not self._claims.total(), _SECONDS_TO_STOP)
            self._stopped = True

    def _keep_taking(self) -> None:
        was_denied = False
        while not self._stopping.is_set():
            try:
                offer, was_denied = self._poll(self._question()).result(), False
                self._sorts.update(offer.new_sorts)
                # The server tells of them only to a poll that is waiting, which a busy worker's seldom is.
                self.may_have_stalled_steps |= offer.has_stalled_steps or bool(offer.commands)
                with self._lock:
                    for command in offer.commands:
                        self._take(command)
            except LedgerError as error:
                if isinstance(error, AccessDenied) and not was_denied:
                    was_denied = True
                    logger.error("No undo or probe of %s can be done here. %s", self._taker.app, error)
                self._stopping.wait(_SECONDS_AFTER_AN_ERROR)

    def _question(self) -> NextCommands:
        taker = self._taker
        fits = frozenset(sort for sort in self._sorts if taker.fits(Need("", 0, *sort, None)))
        with self._lock:
            room = {sort.action: max(0, taker.room(sort.action) - self._claims[sort.action]) for sort in fits}
        seconds = LONGEST_WAIT if all(room.values()) else _SECONDS_WHILE_FULL
        unfit = frozenset(self._sorts - fits)
        return NextCommands(taker.app, taker.kinds, taker.site_id, taker.lease, fits, unfit, room, seconds=seconds)

    def _take(self, command: Command) -> None:
        if self._stopping.is_set() or command.id in self._taken or not self._taker.fits(command):
            return
        asked_at = monotonic()
        claimed = self._append(self._taker.claim(command)) if command.kind == CommandKind.UNDO else None
        self._taken[command.id] = None
        if len(self._taken) > _COMMANDS_REMEMBERED:
            self._taken.popitem(last=False)
        if claimed is None:
            self._taker.start(command, None)
        else:
            self._claims[command.action] += 1
            claimed.add_done_callback(partial(self._claimed, command, asked_at))

    def _claimed(self, command: Command, asked_at: float, claimed: Pending[Receipt]) -> None:
        with self._lock:
            self._claims[command.action] -= 1
            self._lock.notify_all()
            if claimed.exception() is not None or monotonic() - asked_at > self._taker.lease:
                self._taken.pop(command.id, None)  # It may not have been written, and is then offered again.
            elif claimed.result().refusal is None and not self._stopped:
                self._taker.start(command, asked_at)
