"""Keeps the search index up with a store. Only a search or a server does so: an agent never pays for it."""

import json
import logging
import threading
from contextlib import suppress
from math import inf
from time import monotonic

from rollback_processors.search.folding import fold
from rollback_processors.search.lineage import Lineage, Origin
from rollback_processors.search.records import record_of, steps_without_a_start, texts_of
from rollback_processors.search.terms import terms_of
from rollback_processors.storage import Queries, search_feed
from rollback_processors.storage.lookups import last_position
from rollback_processors.storage.search_file import Entry, Progress, SearchFile
from rollback_producers.errors import LedgerUnavailable

logger = logging.getLogger("rollback_ledger")

_EVENTS_PER_BATCH = 5_000
_CHARACTERS_PER_BATCH = 5_000_000
_MOST_CHARACTERS = 20_000_000
"""Of one run."""


class SearchIndex:
    """Safe from any thread. Several processes may share its file."""

    def __init__(self, queries: Queries) -> None:
        self.patience = inf
        """For how many seconds a search may wait for the index."""
        self._queries = queries
        self._turn = threading.Lock()
        self._file: SearchFile | None = None
        self._share_done = 0.0

    def current(self) -> SearchFile:
        """With all that the store held when this was called. A bulk rollback relies on a search missing nothing."""
        if (share := self.catch_up(self.patience)) < 1 or self._file is None:
            raise LedgerUnavailable(
                f"The search index is being built, and is {int(share * 100)}% done. Try again soon."
            )
        return self._file

    def catch_up(self, seconds: float) -> float:
        """Work for about this long at most, and on one batch at least. Returns the share that is done, up to 1."""
        give_up_at, goal = monotonic() + seconds, last_position(self._queries)
        if not self._turn.acquire(timeout=min(seconds, threading.TIMEOUT_MAX)):
            return self._share_done
        try:
            file = self._opened()
            while not self._advance(file, goal):
                if monotonic() >= give_up_at:
                    return self._share_done
            return 1.0
        finally:
            self._turn.release()

    def _advance(self, file: SearchFile, goal: int) -> bool:
        """Whether the goal is reached. The two databases are never held at once, since a fork locks both."""
        queries, seen = self._queries, file.progress()
        if search_feed.fingerprint_at(queries, seen.newest_read) != seen.fingerprint:
            file.clear(seen)
            return False
        holes, newest = search_feed.count_holes(queries), last_position(queries)
        if seen.position >= min(goal, newest) and holes == seen.holes:
            return True
        up_to = min(seen.position + _EVENTS_PER_BATCH, newest)
        changed = search_feed.runs_changed_between(queries, seen.position, up_to)
        read_up_to = file.read_up_to(changed)
        grown = {run_id for run_id, position in changed.items() if position > read_up_to.get(run_id, 0)}
        outdated = grown.union(file.awaiting(changed))
        if holes != seen.holes:  # A damaged row changes its run's status without an event.
            outdated.update(run_id for run_id, _ in queries.holes())
        lineage, entries, characters = Lineage(queries), [], 0
        for facts in search_feed.facts_of(queries, outdated):
            if characters > _CHARACTERS_PER_BATCH:
                up_to, holes = seen.position, seen.holes  # The next batch passes over those that are done.
                break
            entries.append(entry := _entry(facts, lineage, newest))
            characters += len(entry.texts) if entry.run_id in grown else 0
        newest = last_position(queries)
        reached = Progress(up_to, newest, search_feed.fingerprint_at(queries, newest), holes)
        self._share_done = up_to / (newest + 1)
        return file.put(entries, _terms, seen, reached) and up_to >= goal and up_to > seen.position

    def _opened(self) -> SearchFile:
        store = self._queries.database
        if self._file is not None and not self._file.is_replaced():
            return self._file
        if self._file is not None:
            self._file.close()
        if store.path is None:
            self._file = SearchFile(None)
        else:
            # In a folder, so that deleting it takes the file and its write-ahead log together.
            folder = store.path.resolve().with_name(f"{store.path.resolve().name}-search")
            with suppress(OSError):  # Opening the file says what is wrong.
                folder.mkdir(mode=0o700)
            try:
                self._file = SearchFile(folder / "index.db")
            except LedgerUnavailable:
                logger.warning("Cannot use %s for the search index, so this process builds one in memory.", folder)
                self._file = SearchFile(None)
        store.close_with(self._file)
        return self._file


def _entry(facts: search_feed.RunFacts, lineage: Lineage, read_up_to: int) -> Entry:
    record = record_of(facts.bodies)
    labels, awaits = lineage.inheritance(Origin.of_record(record))
    steps = steps_without_a_start(facts.bodies) if record is None else record.steps
    texts = "\n".join(map(fold, dict.fromkeys([facts.run_id, *labels.values(), *texts_of(steps)])))
    run_id = fold(facts.run_id)
    step_ids = "\n".join(f"{run_id}:{number}" for number in facts.step_numbers)
    return Entry(*facts[:4], json.dumps(labels), texts[:_MOST_CHARACTERS], step_ids, awaits, read_up_to)


def _terms(entry: Entry) -> str:
    return terms_of(entry.app, entry.status, json.loads(entry.labels), f"{entry.texts}\n{entry.step_ids}")
