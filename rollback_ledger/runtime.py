"""The moving parts of an open `Ledger` in one process, and how they start and stop."""

import asyncio
import logging
import shlex
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from time import monotonic
from typing import Any
from urllib.parse import quote

from rollback_ledger.client import Client
from rollback_ledger.locations import Location
from rollback_processors.core import RunState
from rollback_processors.workers import Worker
from rollback_producers.catalog import Catalog
from rollback_producers.clock import Clock
from rollback_producers.journal import Author
from rollback_producers.leases import Leases
from rollback_producers.session import Session
from rollback_producers.step import Step
from rollback_producers.threads import HandlerThreads
from rollback_producers.waiting import Blocking, Suspending
from rollback_schemas.errors import LedgerError
from rollback_schemas.vocabulary import RunStatus

logger = logging.getLogger("rollback_ledger")

_RUNS_NAMED = 10
_LAST_ANSWERS_SECONDS = 1.0


class Runtime:
    def __init__(
        self,
        catalog: Catalog,
        location: Location,
        *,
        worker: bool,
        lease: float,
        approve: Callable[[Step], Any] | None,
        loop: asyncio.AbstractEventLoop | None,
        clock: Clock | None = None,
    ) -> None:
        clock = clock or Clock()
        author = Author(f"rollback-ledger/app/{quote(catalog.name)}", clock)
        self.backend = location.open(decides=worker)
        self.threads = HandlerThreads(loop)
        self.client = Client(self.backend, author)
        self.session = Session(
            app=catalog.name,
            find_action=catalog.find,
            journal=self.backend,
            author=author,
            site=location.site,
            leases=Leases(lease, author),
            blocking=Blocking(clock, self.threads),
            suspending=Suspending(clock, self.threads),
            approve=approve,
            on_failure=self.follow_rollback,
        )
        self._catalog = catalog
        self._extras = ExitStack()
        self._rolling_back: set[str] = set()
        self._drained = threading.Condition()
        self._worker = (
            Worker(catalog, self.backend, author, location.site, self.threads, lease=lease) if worker else None
        )
        try:
            if self._worker is not None:
                self._worker.open()
        except BaseException:
            self.backend.close()
            raise
        self.session.leases.start()

    def serve_metrics(self, port: int, host: str) -> None:
        from rollback_processors.metrics import Metrics

        try:
            self._extras.enter_context(Metrics(self.backend)).serve(port, host)
        except BaseException:
            self.close(drain=0)
            raise

    def follow_rollback(self, run_id: str) -> None:
        """Have `close` wait for this run."""
        with self._drained:
            if run_id not in self._rolling_back:
                self._rolling_back.add(run_id)
                self.backend.watch(run_id, self._note)

    def close(self, drain: float) -> None:
        give_up_at = monotonic() + drain
        try:
            self._drain(give_up_at)
        except LedgerError as error:
            logger.warning("Could not check for unfinished rollbacks: %s", error)
        finally:
            self.session.leases.stop()
            if self._worker is not None:
                self._worker.close(min(_LAST_ANSWERS_SECONDS, max(0.0, give_up_at - monotonic())))
            self._extras.close()
            self.backend.close()
            self.threads.close()

    def _note(self, run: RunState) -> None:
        if run.failed and run.status is not RunStatus.ROLLING_BACK:
            self._forget(run.id)

    def _forget(self, run_id: str) -> None:
        with self._drained:
            self._rolling_back.discard(run_id)
            self.backend.unwatch(run_id, self._note)
            self._drained.notify_all()

    def _drain(self, give_up_at: float) -> None:
        for run_id in self._followed():
            status = self.backend.queries.status(run_id)
            if status is None or status.settled:
                self._forget(run_id)
        if self._worker is not None:
            with self._drained:
                self._drained.wait_for(lambda: not self._rolling_back, give_up_at - monotonic())
        if left := self._followed():
            names = ", ".join(map(repr, left[:_RUNS_NAMED])) + (", …" if len(left) > _RUNS_NAMED else "")
            logger.warning(
                "Still rolling back (%d): %s. Nothing is lost.%s To finish, run: rollback-ledger worker %s --url %s",
                len(left),
                names,
                self.client.processor_hint,
                _import_name(self._catalog),
                shlex.quote(self.backend.url),
            )

    def _followed(self) -> list[str]:
        with self._drained:
            return sorted(self._rolling_back)


def _import_name(catalog: Catalog) -> str:
    """Where a worker would find this catalog, as far as can be told."""
    if policy_file := getattr(catalog, "source", None):
        return shlex.quote(str(policy_file))
    declaring = [getattr(action.function, "__module__", "") for action in catalog]
    for module_name in dict.fromkeys([*declaring, *list(sys.modules)]):
        names = getattr(sys.modules.get(module_name), "__dict__", {})
        for name, value in list(names.items()):
            if value is catalog and module_name != "__main__":
                return f"{module_name}:{name}"
            if value is catalog and names.get("__file__"):
                return shlex.quote(f"{Path(names['__file__']).absolute()}:{name}")
    return "MODULE:CATALOG"
