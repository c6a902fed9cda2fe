"""The object that an agent opens."""

import asyncio
import logging
import os
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from datetime import date, timedelta
from typing import Self

from rollback_ledger.reaching.locations import locate
from rollback_ledger.runtime import Runtime
from rollback_producers.catalog import Catalog
from rollback_producers.clock import Duration, to_seconds
from rollback_producers.errors import NoActiveRun, Refusal
from rollback_producers.run import Run
from rollback_producers.step import Step
from rollback_producers.waiting import complete
from rollback_schemas.cases import Case
from rollback_schemas.errors import InvalidInput
from rollback_schemas.handles import read_handle
from rollback_schemas.labels import check_labels
from rollback_schemas.limits import check_name
from rollback_schemas.reports import Report
from rollback_schemas.searches import RunSearch, RunSummary

logger = logging.getLogger("rollback_ledger")


class Ledger:
    """Records one app's runs, and rolls back those that fail. Open it with `with` or `async with`.

    Args:
        catalog: the app's actions.
        url: `sqlite:///ledger.db`, a server's `https://ledger.example.com`, or `kafka://host:9092`. The default is
            `ROLLBACK_LEDGER_URL`, and then `sqlite:///.rollback-ledger/ledger.db`.
        token: for the server. The default is `ROLLBACK_LEDGER_TOKEN`.
        ca_file: a PEM file with the private CA that signed the server's certificate.
        allow_http: accept a plain `http://` URL of another machine.
        worker: run this app's worker and poller in the background, and on SQLite the processor too.
        lease: a run fails when its agent has been silent for this long.
        drain: on exit, wait this long for the rollbacks that were started here, and for snapshots that are still due.
        approve: asked before each true side effect, which is performed only if this returns `True`.
        metrics_port: serve Prometheus metrics on this port of `metrics_host` while the ledger is open.
    """

    def __init__(
        self,
        catalog: Catalog,
        url: str | None = None,
        *,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        allow_http: bool | None = None,
        worker: bool = True,
        lease: Duration = 30,
        drain: Duration = 30,
        approve: Callable[[Step], bool | Awaitable[bool]] | None = None,
        metrics_port: int | None = None,
        metrics_host: str = "127.0.0.1",
    ) -> None:
        if not isinstance(catalog, Catalog):
            raise InvalidInput(f"Ledger takes a Catalog first, not {type(catalog).__name__}: Ledger(catalog, url).")
        if approve is not None and not callable(approve):
            raise InvalidInput("`approve` must be a function that takes one Step.")
        self.catalog = catalog
        self._location = locate(url, token=token, ca_file=ca_file, allow_http=allow_http)
        self._worker = worker
        self._lease = to_seconds(lease, "lease")
        self._drain = to_seconds(drain, "drain", zero_allowed=True)
        self._approve = approve
        self._metrics_port = metrics_port
        self._metrics_host = metrics_host
        self._open: Runtime | None = None
        self._reopening: dict[int, threading.Lock] = {}

    def __enter__(self) -> Self:
        self._enter(None)
        return self

    def __exit__(self, *exception: object) -> None:
        runtime = self._open
        try:
            if runtime is not None and runtime.session.pid == os.getpid():
                runtime.close(self._drain)
        finally:
            self._open = None

    async def __aenter__(self) -> Self:
        await asyncio.to_thread(self._enter, asyncio.get_running_loop())
        return self

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self.__exit__)

    def run(
        self,
        id: str | None = None,
        *,
        timeout: Duration | None = None,
        parent: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> Run:
        """A new run, for `with` or `async with`. An id that was used before is refused.

        With the `handle` of another run as `parent`, it counts as one step of that run, and has its `labels` too.
        """
        session = self._runtime.session
        # Ids that sort by time keep the log's index compact.
        run_id = f"{int(session.author.clock.now() * 1000):011x}-{os.urandom(6).hex()}" if id is None else id
        seconds = None if timeout is None else to_seconds(timeout, "timeout")
        return Run(
            session,
            check_name(run_id, "run id"),
            seconds,
            parent=None if parent is None else read_handle(parent),
            labels=None if labels is None else check_labels(labels),
        )

    def resume(self, id: str) -> Run:
        """A paused run, for `with` or `async with`, in this process or any other."""
        return Run(self._runtime.session, check_name(id, "run id"), resumes=True)

    def report(self, id: str) -> Report:
        """The run as it stands now."""
        return self._report_if_empty(id) or self._runtime.client.report(id)

    def wait(self, id: str, timeout: Duration | None = None) -> Report:
        """The report once neither the run nor a child is running, paused or rolling back.

        Raises `TimeoutError` otherwise.
        """
        return self._report_if_empty(id) or self._runtime.client.wait(id, _timeout(timeout))

    async def wait_async(self, id: str, timeout: Duration | None = None) -> Report:
        runtime = self._runtime
        waits = runtime.session.suspending
        empty = await runtime.session.unrecorded.report(id, waits)
        return empty or await runtime.client.wait_async(id, _timeout(timeout), waits)

    def rollback(self, id: str, *, to: str | None = None) -> None:
        """Start rolling the run back, even one that completed long ago. `wait` gives the outcome.

        With `to`, only what came after that savepoint of a completed run is undone.
        """
        runtime = self._runtime
        if self._report_if_empty(id) is not None:
            if to is not None:
                raise Refusal(f"Run {id!r} was not rolled back to {to!r}: it has no savepoints.")
            return
        if to is None:
            runtime.client.rollback(id)
        else:
            runtime.client.rewind(id, to)
        runtime.follow_rollback(id)

    def runs(
        self,
        *,
        labels: Mapping[str, str] | None = None,
        search: str | None = None,
        since: str | date | timedelta | None = None,
        until: str | date | timedelta | None = None,
        status: str | None = None,
    ) -> Iterator[RunSummary]:
        """The runs that fit all that is given, newest first: of every app, or of those that the token is for.

        Args:
            labels: each must match exactly. A child has its ancestors' labels too.
            search: text in an id, action, resource, argument, result or label, in any case.
            since: they started at this time or later: `"2h"`, `"2026-12-25 14:00"`, a datetime, date or timedelta.
            until: they started before this time. A time with no zone is this machine's.
            status: a `RunStatus`.
        """
        return self._runtime.client.runs(self._search(labels, search, since, until, status))

    def cases(
        self,
        *,
        labels: Mapping[str, str] | None = None,
        search: str | None = None,
        since: str | date | timedelta | None = None,
        until: str | date | timedelta | None = None,
    ) -> list[Case]:
        """The open cases of every app in the ledger, or of those that the token is for, most urgent first.

        `labels` and `search` pick their runs, as in `runs`. `since` and `until` go by when a case opened.
        """
        return self._runtime.client.open_cases(self._search(labels, search, since, until))

    def _search(
        self,
        labels: Mapping[str, str] | None,
        search: str | None,
        since: str | date | timedelta | None,
        until: str | date | timedelta | None,
        status: str | None = None,
    ) -> RunSearch:
        # Most agents never search, and need not import dateutil.
        from rollback_ledger.searching.asking import read_search

        now = self._runtime.session.author.clock.now()
        asked = read_search(labels=labels, search=search, since=since, until=until, status=status, now=now)
        if asked.reading:
            logger.info("%s", asked.reading)
        return asked.wanted

    @property
    def _runtime(self) -> Runtime:
        if self._open is None:
            raise NoActiveRun("The ledger is not open. Use it inside `with Ledger(catalog) as ledger:`.")
        pid = os.getpid()
        if self._open.session.pid != pid:
            # Threads do not survive a fork. The child publishes, and the parent's worker does the undoing.
            with self._reopening.setdefault(pid, threading.Lock()):
                if self._open.session.pid != pid:
                    self._open = self._start(worker=False)
        return self._open

    def _report_if_empty(self, run_id: str) -> Report | None:
        session = self._runtime.session
        return complete(session.unrecorded.report(run_id, session.blocking))

    def _start(self, *, worker: bool, loop: asyncio.AbstractEventLoop | None = None) -> Runtime:
        return Runtime(self.catalog, self._location, worker=worker, lease=self._lease, approve=self._approve, loop=loop)

    def _enter(self, loop: asyncio.AbstractEventLoop | None) -> None:
        if self._open is not None and self._open.session.pid == os.getpid():  # A forked child may open its own.
            raise Refusal("This Ledger is already open. Share it, or make another.")
        runtime = self._start(worker=self._worker, loop=loop)
        if self._metrics_port is not None:
            runtime.serve_metrics(self._metrics_port, self._metrics_host)
        self._open = runtime


def _timeout(timeout: Duration | None) -> float | None:
    return None if timeout is None else to_seconds(timeout, "timeout", zero_allowed=True)
