"""Finds the news in a SQLite ledger, where a commit shows only what this process wrote."""

import logging
from collections import OrderedDict

from msgspec import DecodeError, Struct
from msgspec.json import Decoder

from rollback_processors.changes import Change
from rollback_processors.core import RunState, evolve
from rollback_processors.news.in_changes import NEVER_NEWS, is_troubled, tell_of
from rollback_processors.news.interest import Interest
from rollback_processors.news.lines import logger
from rollback_processors.storage import Queries, event_rows
from rollback_processors.storage.lookups import last_position
from rollback_schemas import events
from rollback_schemas.setting_aside import read_row
from rollback_schemas.vocabulary import RunStatus

_ROWS_AT_ONCE = 2_000
_RUNS_KEPT_FOLDED = 2_000
_NEVER_NEWS = {payload.TYPE for payload in NEVER_NEWS}
_NEWS_ONLY_IF_LATE = {events.StepDeferred.TYPE, events.StepStarted.TYPE, events.StepFinished.TYPE}
_UNTROUBLED = (RunStatus.RUNNING, RunStatus.PAUSED, RunStatus.COMPLETED)


class _Typed(Struct):
    type: str


_TYPED = Decoder(_Typed)


class SharedFileNews:
    """It logs all that this process commits, which no other may see, and of the rest what is of interest.

    Use it on the log's thread alone.
    """

    def __init__(self, queries: Queries, interest: Interest, opened_at: int) -> None:
        self.interest = interest
        self._queries = queries
        self._position = opened_at
        self._may_be_own_until = last_position(queries)
        """The log decides from the moment that it opens."""
        self._folded: OrderedDict[str, RunState] = OrderedDict()
        self._being_imported: set[str] = set()

    def committed(self, changes: list[Change], *, others_have_written: bool) -> None:
        if not changes:
            if others_have_written:
                self.catch_up()
            return
        self.catch_up(changes[0].position - 1)
        self._position = changes[-1].position
        for run in {change.after.id: change.after for change in changes}.values():
            if is_troubled(run) or run.id in self._folded:
                self._keep(run)
        tell_of(changes)

    def catch_up(self, until: int | None = None) -> None:
        if until is not None and until <= self._position:
            return
        try:
            until = last_position(self._queries) if until is None else until
            while self._position < until and logger.isEnabledFor(logging.WARNING):
                with self._queries.database.reading() as connection:
                    rows = event_rows.read_after(connection, self._position, _ROWS_AT_ONCE)
                for row in rows:
                    if row[0] <= until and self._is_worth_folding(row):
                        tell_of([self._fold(row)])
                self._position = rows[-1][0] if rows else until
        except Exception as error:
            # The log itself reports a file that cannot be read, and must go on giving receipts.
            logger.debug("Could not follow what other processes wrote: %s", error)
        if until is not None:
            if self._position < until:
                self._folded.clear()
            self._position = until

    def _is_worth_folding(self, row: event_rows.Row) -> bool:
        position, run_id, _, body = row
        interest, is_ours = self.interest, position <= self._may_be_own_until
        if interest.only_own and not (is_ours or run_id in interest.own):
            self._folded.pop(run_id, None)
            return False
        if run_id in self._folded:
            return True
        kind = _type_of(body)
        if kind == events.ImportStarted.TYPE:
            self._being_imported.add(run_id)
        if run_id in self._being_imported:
            if kind == events.ImportFinished.TYPE:
                self._being_imported.remove(run_id)
            return False
        if kind in _NEVER_NEWS or (kind in _NEWS_ONLY_IF_LATE and self._queries.status(run_id) in _UNTROUBLED):
            return False
        app = self._queries.app_of(run_id)
        return app is not None and (is_ours or interest.is_in(run_id, app))

    def _fold(self, row: event_rows.Row) -> Change:
        position, run_id, arrived_at, _ = row
        if (before := self._folded.get(run_id)) is None:
            before = RunState(run_id)
            for earlier in self._queries.rows_of(run_id):
                if earlier[0] < position:
                    before = evolve(before, read_row(*earlier), earlier[2])
        event = read_row(*row)
        self._keep(after := evolve(before, event, arrived_at))
        return Change(position, event, before, after, arrived_at)

    def _keep(self, run: RunState) -> None:
        self._folded.pop(run.id, None)
        if (status := run.status) is not None and not status.settled and self.interest.is_in(run.id, run.agent.app):
            self._folded[run.id] = run
            if len(self._folded) > _RUNS_KEPT_FOLDED:
                self._folded.popitem(last=False)


def _type_of(body: bytes) -> str | None:
    try:
        return _TYPED.decode(body).type
    except (DecodeError, UnicodeError, RecursionError):
        return None
