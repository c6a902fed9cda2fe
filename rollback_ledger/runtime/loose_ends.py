"""The runs whose work goes on in the background, and that a `Ledger` waits for when it closes."""

import threading
from contextlib import suppress
from time import monotonic

from rollback_ledger.reaching.client import Client
from rollback_producers.threads import HandlerThreads
from rollback_schemas.errors import LedgerError
from rollback_schemas.questions import RUNS_PER_QUESTION, IsDone, StillAtWork, Work


class LooseEnds:
    """Nothing follows a run meanwhile. Those that are done are only weeded out now and then."""

    def __init__(self, work: Work, client: Client, threads: HandlerThreads) -> None:
        self._work = work
        self._client = client
        self._threads = threads
        self._run_ids: set[str] = set()
        self._weed_at = RUNS_PER_QUESTION
        self._lock = threading.Lock()
        self._weeding = threading.Lock()

    def add(self, run_id: str) -> None:
        with self._lock:
            self._run_ids.add(run_id)
            if len(self._run_ids) < self._weed_at:
                return
            self._weed_at *= 2
        self._threads.start(self._weed_quietly)

    def remaining(self) -> list[str]:
        with self._weeding:
            with self._lock:
                run_ids, self._run_ids = sorted(self._run_ids), set()
            try:
                pages = (run_ids[at : at + RUNS_PER_QUESTION] for at in range(0, len(run_ids), RUNS_PER_QUESTION))
                run_ids = [run_id for page in pages for run_id in self._client.ask(StillAtWork(self._work, page))]
            finally:
                with self._lock:
                    self._run_ids.update(run_ids)
                    self._weed_at = 2 * len(run_ids) + RUNS_PER_QUESTION
            return run_ids

    def wait(self, give_up_at: float) -> None:
        for run_id in self.remaining():
            while (seconds := give_up_at - monotonic()) > 0:
                if self._client.ask(IsDone(self._work, run_id, seconds=seconds)):
                    break

    def _weed_quietly(self) -> None:
        with suppress(LedgerError):
            self.remaining()
