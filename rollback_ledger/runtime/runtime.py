"""The moving parts of an open `Ledger` in one process, and how they start and stop."""

import asyncio
import logging
import shlex
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from time import monotonic
from typing import Any
from urllib.parse import quote

from rollback_ledger.reaching.client import Client
from rollback_ledger.reaching.locations import Location
from rollback_ledger.runtime.loose_ends import LooseEnds
from rollback_ledger.runtime.own_metrics import serve_metrics
from rollback_processors.core.resource.priors import prior_from_record
from rollback_processors.workers import Worker
from rollback_producers.authors import Author
from rollback_producers.catalog import Catalog
from rollback_producers.clock import Clock
from rollback_producers.leases import Leases
from rollback_producers.session import Session
from rollback_producers.step import Step
from rollback_producers.threads import HandlerThreads
from rollback_producers.waiting import Blocking, Suspending
from rollback_schemas.errors import LedgerError
from rollback_schemas.questions import Work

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
        self.log = location.open(decides=worker, app=catalog.name, role="worker" if worker else "agent")
        self.log.log_rollbacks(only_own=True)
        self.threads = HandlerThreads(loop)
        self.client = Client(self.log, author)
        self._snapshots = LooseEnds(Work.SNAPSHOTS, self.client, self.threads)
        self._rollbacks = LooseEnds(Work.ROLLBACK, self.client, self.threads)
        self.session = Session(
            app=catalog.name,
            find_action=catalog.find,
            log=self.log,
            author=author,
            site=location.site,
            leases=Leases(lease, author),
            blocking=Blocking(clock, self.threads),
            suspending=Suspending(clock, self.threads),
            weigh_prior=prior_from_record,
            approve=approve,
            on_failure=self.follow_rollback,
            on_snapshot_due=self._snapshots.add,
        )
        self._catalog = catalog
        self._extras = ExitStack()
        self._worker = Worker(catalog, self.log, author, location.site, self.threads, lease=lease) if worker else None
        try:
            if self._worker is not None:
                self._worker.open()
        except BaseException:
            self.log.close()
            raise
        self.session.leases.start()

    def serve_metrics(self, port: int, host: str) -> None:
        try:
            serve_metrics(self.log, port, host, self._extras)
        except BaseException:
            self.close(drain=0)
            raise

    def follow_rollback(self, run_id: str) -> None:
        """Have `close` wait for this run."""
        self._rollbacks.add(run_id)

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
            self.log.close()
            self.threads.close()

    def _drain(self, give_up_at: float) -> None:
        if self._worker is not None:
            self._rollbacks.wait(give_up_at)
            self._snapshots.wait(give_up_at)
        if left := self._rollbacks.remaining():
            names = ", ".join(map(repr, left[:_RUNS_NAMED])) + (", …" if len(left) > _RUNS_NAMED else "")
            logger.warning(
                "Still rolling back (%d): %s. Nothing is lost.%s To finish, run: rollback-ledger worker %s --url %s",
                len(left),
                names,
                self.client.processor_hint,
                _import_name(self._catalog),
                shlex.quote(self.log.url),
            )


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
