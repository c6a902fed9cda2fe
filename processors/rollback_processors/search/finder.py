"""Answers searches for runs and for cases."""

import json
from collections.abc import Iterator
from itertools import groupby, islice
from math import inf

from rollback_processors.search.folding import fold
from rollback_processors.search.index import SearchIndex
from rollback_processors.search.lineage import Lineage
from rollback_processors.search.terms import query_for
from rollback_processors.storage import Queries
from rollback_processors.storage.bulk_rows import runs_reached_by
from rollback_processors.storage.case_search import case_keys
from rollback_processors.storage.conditions import Apps
from rollback_processors.storage.pages import ListedRun, RunPages, count_steps
from rollback_processors.storage.search_file import Entry, SearchFile, first_place_at, last_place_at
from rollback_schemas.base import utc
from rollback_schemas.bulk import SUBJECT_PREFIX
from rollback_schemas.errors import InvalidInput
from rollback_schemas.limits import step_id
from rollback_schemas.listings import CaseFilter, CaseKey, Showing
from rollback_schemas.searches import RunSearch, RunSummary, check_search
from rollback_schemas.vocabulary import RunStatus

_FIRST_CANDIDATES, _MOST_CANDIDATES = 64, 1_024
_FEW_RUNS = 500
_CASES_AT_ONCE = 1_000


class Finder:
    """Safe from any thread."""

    def __init__(self, queries: Queries, *, is_copy: bool) -> None:
        self.index = SearchIndex(queries)
        self._queries = queries
        self._is_copy = is_copy
        self._pages = RunPages(queries, is_copy=is_copy)

    def runs(self, wanted: RunSearch, apps: Apps, after: str | None, limit: int) -> list[RunSummary]:
        """Newest first. `after` is the id of the previous page's last run."""
        check_search(wanted)
        if after is not None and not self.shows(after, apps):
            raise InvalidInput(f"There is no run {after!r} to go on from.")
        if wanted.needs_the_index:
            entries = islice(self._matches(self.index.current(), wanted, apps, after), limit)
            found = [ListedRun(*entry[:4]) for entry in entries]
        else:
            found = self._pages.page(wanted, apps, after, limit)
        lineage = Lineage(self._queries)
        return [self._summary(run, lineage, apps) for run in found]

    def case_keys(
        self, wanted: CaseFilter, narrowed: RunSearch, limit: int | None = None, after: CaseKey | None = None
    ) -> list[CaseKey]:
        """`narrowed` tells of a case's run, but for its times, which are those at which the case opened."""
        check_search(narrowed)
        if not narrowed.needs_the_index:
            return case_keys(self._queries, wanted, limit, after, narrowed)
        file, of_run = self.index.current(), narrowed._replace(since=None, until=None)
        few = [entry.run_id for entry in islice(self._matches(file, of_run, wanted.apps, None), _FEW_RUNS)]
        among = few if len(few) < _FEW_RUNS else None
        sections = [Showing.OPEN, Showing.CLOSED] if wanted.status is Showing.ALL else [wanted.status]
        fitting = (
            key
            for section in sections
            for key in self._cases_that_fit(file, wanted._replace(status=section), narrowed, among, after)
        )
        return list(islice(fitting, limit))

    def shows(self, run_id: str, apps: Apps) -> bool:
        app = self._queries.app_of(run_id)
        return app is not None and (apps is None or app in apps)

    def _cases_that_fit(
        self, file: SearchFile, wanted: CaseFilter, narrowed: RunSearch, among: list[str] | None, after: CaseKey | None
    ) -> Iterator[CaseKey]:
        needle, in_bulk = self._meaning_of(narrowed.text)
        while keys := case_keys(self._queries, wanted, _CASES_AT_ONCE, after, narrowed, among):
            entries = {entry.run_id: entry for _, entry in file.of_runs({key[1] for key in keys})}
            for key in keys:
                entry = entries.get(key[1])
                if entry is None or (in_bulk and entry.run_id not in in_bulk):
                    continue
                if _holds(entry, narrowed, needle, fold(step_id(key[1], key[2]))):
                    yield key
            after = keys[-1]

    def _matches(self, file: SearchFile, wanted: RunSearch, apps: Apps, after: str | None) -> Iterator[Entry]:
        if wanted.app is not None:
            apps = frozenset([wanted.app]) if apps is None else apps & {wanted.app}
        if apps is not None and not apps:
            return
        needle, in_bulk = self._meaning_of(wanted.text)
        since, until = wanted.since or 0, inf if wanted.until is None else wanted.until
        query, highest = query_for(wanted.labels, needle, wanted.status, apps), last_place_at(until)
        last = None
        for place, entry in file.of_runs([] if after is None else [after]):
            last, highest = entry, min(highest, last_place_at(entry.started_at) if self._is_copy else place - 1)
        candidates: Iterator[Entry]
        if in_bulk:
            candidates = (entry for place, entry in sorted(file.of_runs(in_bulk), reverse=True) if place <= highest)
        else:
            candidates = _candidates(file, query, first_place_at(since), highest)
        fitting = (
            entry
            for entry in candidates
            if since <= entry.started_at < until
            and wanted.status in (None, entry.status)
            and (apps is None or entry.app in apps)
            and _holds(entry, wanted, needle, entry.step_ids)
        )
        yield from _as_every_copy_orders_them(fitting, last) if self._is_copy else fitting

    def _meaning_of(self, text: str | None) -> tuple[str | None, set[str]]:
        """The text to look for, or else the runs of the bulk rollback whose id it is."""
        if text is None:
            return None, set()
        in_bulk = runs_reached_by(self._queries, SUBJECT_PREFIX + fold(text))
        return None if in_bulk else fold(text), in_bulk

    def _summary(self, run: ListedRun, lineage: Lineage, apps: Apps) -> RunSummary:
        origin = lineage.origin(run.run_id)
        parent = None if origin.parent is None else origin.parent.run_id
        is_shown = apps is None or (parent is not None and self.shows(parent, apps))
        by_status, step_count = count_steps(self._queries, run.run_id)
        return RunSummary(
            run_id=run.run_id,
            app=run.app,
            status=RunStatus(run.status),
            started_at=utc(run.started_at),
            steps=by_status,
            step_count=step_count,
            labels=lineage.inheritance(origin).labels,
            parent=parent if is_shown else None,
        )


def _holds(entry: Entry, wanted: RunSearch, needle: str | None, step_ids: str) -> bool:
    """A step's number is no text of its run's, or a search for 7 would find every run that has seven steps."""
    if needle is not None and needle not in entry.texts and not (":" in needle and needle in step_ids):
        return False
    return not wanted.labels or json.loads(entry.labels).items() >= set(wanted.labels)


def _candidates(file: SearchFile, query: str, lowest: int, highest: int) -> Iterator[Entry]:
    count = _FIRST_CANDIDATES
    while True:
        rows = file.with_terms(query, lowest, highest, count)
        yield from (entry for _, entry in rows)
        if len(rows) < count:
            return
        highest, count = rows[-1][0] - 1, min(2 * count, _MOST_CANDIDATES)


def _as_every_copy_orders_them(entries: Iterator[Entry], last: Entry | None) -> Iterator[Entry]:
    """Within a second, the index has runs in the order in which this copy happened to meet them."""

    def order(entry: Entry) -> tuple[float, str]:
        return entry.started_at, entry.run_id

    for _, of_a_second in groupby(entries, lambda entry: int(entry.started_at)):
        newest_first = sorted(of_a_second, key=order, reverse=True)
        yield from (entry for entry in newest_first if last is None or order(entry) < order(last))
