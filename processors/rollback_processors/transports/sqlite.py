"""Runs the embedded log on a thread, which commits everything that is waiting in one transaction."""

import logging
import threading
from contextlib import suppress
from queue import Empty, SimpleQueue

from rollback_processors.news.in_a_shared_file import SharedFileNews
from rollback_processors.news.interest import Interest
from rollback_processors.storage import Store
from rollback_processors.storage.database import Database
from rollback_processors.storage.lookups import last_position
from rollback_processors.transports.embedded import FROZEN_SECONDS, GRACE_SECONDS, Committer, EmbeddedLog
from rollback_producers.clock import Clock
from rollback_producers.errors import LedgerUnavailable
from rollback_producers.pending import Pending
from rollback_producers.ports import Receipt, Taker
from rollback_schemas.envelope import Event
from rollback_schemas.packing import pack

logger = logging.getLogger("rollback_ledger")

_POLL_SECONDS = 0.05
"""SQLite cannot signal another process, so this is how soon its writes are noticed."""
_SCAN_SECONDS = 2.0
"""How often to look for probes that a dead poller had taken."""
_SECONDS_AFTER_AN_ERROR = 1.0
_GRACE_FOR_THIN_AGENTS = 5.0
"""Seconds. After a restart the server must begin to listen, and they must find that out, before they can renew."""
_EVENTS_PER_TURN = 1_000
_BUSY_EVENTS = 4
_LINGER_SECONDS = 0.0001
_MOST_LINGERS = 20

_Waiting = tuple[Event, bytes, Pending[Receipt]]


class SqliteLog(EmbeddedLog):
    def __init__(self, url: str, database: Database, *, decides: bool, for_a_server: bool = False) -> None:
        self._clock = Clock()
        grace = _GRACE_FOR_THIN_AGENTS if for_a_server else GRACE_SECONDS
        super().__init__(Committer(Store(database), self._clock, decides=decides, grace=grace))
        self.url = url
        self._commit_lock = threading.Lock()
        self._waiting_lock = threading.Lock()
        self._bell: SimpleQueue[None] = SimpleQueue()
        self._waiting: list[_Waiting] = []
        self._closed = False
        self._busy = False
        self._scan_at = 0.0
        self._quiet_until = 0.0
        self._opened_at = last_position(self.queries)
        self._news: SharedFileNews | None = None
        self._thread = threading.Thread(target=self._loop, name="rollback-ledger-log", daemon=True)
        self._thread.start()

    def append(self, event: Event) -> Pending[Receipt]:
        body = pack(event)
        pending: Pending[Receipt] = Pending()
        if self._news is not None:
            self._news.interest.note_sent(event)
        with self._waiting_lock:
            if self._closed:
                raise LedgerUnavailable(f"The ledger {self.url} is closed. Use it inside its `with` block.")
            self._waiting.append((event, body, pending))
            if len(self._waiting) == 1:
                self._bell.put(None)
        return pending

    def serve(self, taker: Taker) -> None:
        with self._commit_lock:
            self._committer.takers += (taker,)
            self._scan_at = 0.0
        self._bell.put(None)

    def stop_serving(self, taker: Taker) -> None:
        with self._commit_lock:
            self._committer.takers = tuple(other for other in self._committer.takers if other is not taker)

    def log_rollbacks(self, app: str | None = None, *, only_own: bool = False) -> None:
        with self._commit_lock:
            self._news = SharedFileNews(self.queries, Interest(app, only_own=only_own), self._opened_at)

    def rebuild(self) -> int:
        with self._commit_lock:
            return self._committer.engine.store.rebuild()

    def close(self) -> None:
        with self._waiting_lock:
            self._closed = True
        self._bell.put(None)
        self._thread.join()
        self.queries.database.close()

    def _loop(self) -> None:
        last_seen = self._clock.monotonic()
        while True:
            was_closed, waiting = self._closed, self._collect()
            if was_closed and not waiting and not self._has_stale_runs():
                self._look_for_news()
                return
            now = self._clock.monotonic()
            if now - last_seen > FROZEN_SECONDS:
                self._committer.note_downtime()
            last_seen = now
            try:
                self._turn(waiting, now)
            except Exception as error:
                self._fail(waiting, error)

    def _collect(self) -> list[_Waiting]:
        if not (self._waiting or self._closed) or not self._bell.empty():
            until_timer = max(self._committer.next_timer, self._quiet_until) - self._clock.monotonic()
            with suppress(Empty):
                self._bell.get(timeout=max(0.0, min(_POLL_SECONDS, until_timer)))
        if self._busy:
            self._let_batch_fill()
        with self._waiting_lock:
            self._busy = len(self._waiting) >= _BUSY_EVENTS
            waiting, self._waiting = self._waiting[:_EVENTS_PER_TURN], self._waiting[_EVENTS_PER_TURN:]
            return waiting

    def _let_batch_fill(self) -> None:
        """Under load, wait while events keep coming. Threads that take long turns share the interpreter far better."""
        for _ in range(_MOST_LINGERS):
            count = len(self._waiting)
            self._clock.sleep(_LINGER_SECONDS)
            if len(self._waiting) == count:
                return

    def _turn(self, waiting: list[_Waiting], now: float) -> None:
        committer = self._committer
        with self._commit_lock:
            scan = bool(committer.takers) and now >= self._scan_at
            if not waiting and not self._has_work(scan, now):
                self._look_for_news()
                return
            commit = committer.commit([item[:2] for item in waiting], scan=scan, watched_runs=self._watched_runs)
            if scan:
                self._scan_at = now + _SCAN_SECONDS
            if committer.backlog:
                self._scan_at = min(self._scan_at, now + _POLL_SECONDS)
            for taker, command, claimed_at in commit.handouts:
                taker.start(command, claimed_at)
        # First, since a writer that has its receipt may close the ledger at once.
        if self._news is not None:
            self._news.committed(commit.changes, others_have_written=commit.watched is not None)
        self._tell_of(commit)
        for (_, _, pending), receipt in zip(waiting, commit.receipts, strict=True):
            pending.set_result(receipt)

    def _look_for_news(self) -> None:
        if self._news is not None:
            self._news.catch_up()

    def _has_work(self, scan: bool, now: float) -> bool:
        if now < self._quiet_until:
            return False
        if scan or self._committer.next_timer <= now or self._store.stale:
            return True
        return self._follows() and self._store.changed_elsewhere()

    def _has_stale_runs(self) -> bool:
        return bool(self._store.stale) and self._clock.monotonic() >= self._quiet_until

    def _follows(self) -> bool:
        """Whether anything here cares about what other processes write."""
        return self._committer.decides or bool(
            self._committer.takers or self._watchers or self._waiters or self.on_commands
        )

    def _fail(self, waiting: list[_Waiting], error: Exception) -> None:
        self._committer.note_downtime()
        self._quiet_until = self._clock.monotonic() + _SECONDS_AFTER_AN_ERROR
        unanswered = [pending for _, _, pending in waiting if not pending.done()]
        for pending in unanswered:
            pending.set_exception(error)
        if not unanswered:
            logger.error("%s", error, exc_info=not isinstance(error, LedgerUnavailable))
