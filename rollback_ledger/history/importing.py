"""Appends staged history to a ledger, so that nothing which it had finished is done again."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import chain, islice
from typing import NamedTuple

from rollback_ledger.history.exporting import MARKERS
from rollback_ledger.history.staging import Staged, same_event
from rollback_processors.families import tree_of
from rollback_processors.relays import request_from
from rollback_processors.storage import Queries
from rollback_processors.storage.bulk_rows import members
from rollback_processors.transports.local import LocalLog
from rollback_producers.clock import Clock
from rollback_producers.errors import LedgerUnavailable, Refusal
from rollback_schemas.envelope import Event, wrap
from rollback_schemas.events import BulkListed, ChildReported, ImportFinished, ImportStarted, Intent, RunRecalled

_SOURCE = "rollback-ledger/import"
_RUNS_AT_ONCE = 500
_RUNS_NAMED = 10


@dataclass
class Imported:
    runs: int = 0
    events: int = 0
    already_present: int = 0
    """Events."""
    skipped: list[str] = field(default_factory=list)
    """Runs that the ledger has with another history."""
    unfinished: list[str] = field(default_factory=list)
    """Imported runs that were still running, paused or rolling back."""
    sites: list[str] = field(default_factory=list)
    """Where the file-state steps of the imported runs were performed."""


class _Work(NamedTuple):
    run_id: str
    present: int
    total: int
    has_children: bool
    listed: frozenset[str]
    """The runs, if it is the record of a bulk rollback."""


def import_history(staged: Staged, log: LocalLog, *, skip_different: bool = False) -> Imported:
    result = Imported()
    log.sync()
    work = [todo for run_id in staged.run_ids() if (todo := _compare(staged, log, run_id, result))]
    if result.skipped and not skip_different:
        raise Refusal(
            f"{log.url} already has another history for: {name_runs(result.skipped)}. Nothing was imported. "
            "Import into an empty ledger, or leave those runs out with --skip-different."
        )
    if any(todo.listed for todo in work):
        # It must never reach another run that has the same id here, or that is yet to be started.
        same = set(staged.run_ids()).difference(result.skipped)
        result.skipped += [todo.run_id for todo in work if not todo.listed <= same]
        work = [todo for todo in work if todo.listed <= same]
    try:
        _append(log, (chain([_marker(ImportStarted, w)], staged.events(w.run_id, w.present)) for w in work))
        _append(log, (_lost_recalls(log.queries, w.run_id) for w in work if w.has_children))
        _append(log, (iter([request]) for w in work if w.listed for request in _lost_requests(log.queries, w.run_id)))
        result.unfinished = [w.run_id for w in work if (s := log.queries.status(w.run_id)) and not s.settled]
        # Last of all, since an undo that history left open must see the other runs at its resource.
        _append(log, (iter([_marker(ImportFinished, todo)]) for todo in work))
    except LedgerUnavailable as error:
        raise LedgerUnavailable(f"The import was interrupted. Run it again to finish it. {error}") from None
    result.runs = sum(not todo.listed for todo in work)
    result.events = sum(todo.total - todo.present for todo in work)
    return result


def name_runs(run_ids: list[str]) -> str:
    more = f" and {len(run_ids) - _RUNS_NAMED} more" if len(run_ids) > _RUNS_NAMED else ""
    return ", ".join(map(repr, run_ids[:_RUNS_NAMED])) + more


def _compare(staged: Staged, log: LocalLog, run_id: str, result: Imported) -> _Work | None:
    """What is left to import of one run. One history must be the beginning of the other."""
    theirs = list(staged.events(run_id))
    ours: list[Event] = []
    promised = 0
    for change in log.queries.timeline(run_id):
        if isinstance(change.event.data, MARKERS):
            promised = change.event.data.events if change.after.importing else 0
        else:
            ours.append(change.event)
    if not all(map(same_event, ours, theirs)):
        result.skipped.append(run_id)
        return None
    if promised > len(theirs):
        raise Refusal(
            f"An import of a longer history of run {run_id!r} was interrupted. Run that import again. "
            "Nothing was imported."
        )
    result.already_present += min(len(ours), len(theirs))
    if len(ours) >= len(theirs) and not promised:
        return None
    sites = {event.data.site for event in theirs if isinstance(event.data, Intent) and event.data.site}
    result.sites += sorted(sites.difference(result.sites))
    has_children = any(isinstance(event.data, ChildReported) for event in theirs)
    listed = frozenset(run for event in theirs if isinstance(event.data, BulkListed) for run in event.data.runs)
    return _Work(run_id, min(len(ours), len(theirs)), len(theirs), has_children, listed)


def _lost_recalls(queries: Queries, run_id: str) -> Iterator[Event]:
    """A Kafka copy may have had the parent's partition further than a child's when it was exported.

    The parent has then heard that the child is rolled back, and would never tell it again.
    """
    run = queries.state(run_id)
    ended = [c for c in run.family.children_after() if c.recalled_at is not None and c.failed and c.status.settled]
    for child_id, child in tree_of(run, queries.state, ended).children.items():
        if not child.run.undoes_all:
            event_id = _id_from(RunRecalled.TYPE, child_id)
            recall = RunRecalled(parent=run_id, undo=True)
            yield wrap(recall, id=event_id, source=_SOURCE, run_id=child_id, time=Clock().now())


def _lost_requests(queries: Queries, subject: str) -> Iterator[Event]:
    """The history may end between a bulk rollback's decision and its relay."""
    record = queries.state(subject)
    waiting = {member.run_id for member in members(queries, subject) if member.status is None}
    for runs in record.bulk.lists[: record.bulk.lists_relayed] if record.bulk else ():
        yield from (request_from(record, run_id) for run_id in runs if run_id in waiting)


def _marker(kind: type[ImportStarted | ImportFinished], work: _Work) -> Event:
    event_id = _id_from(kind.TYPE, work.run_id, work.total)
    return wrap(kind(events=work.total), id=event_id, source=_SOURCE, run_id=work.run_id, time=Clock().now())


def _id_from(*facts: object) -> str:
    """The import's own events take their ids from the history, so that a repeated import repeats none."""
    return blake2b("\n".join(map(str, facts)).encode(), digest_size=12).hexdigest()


def _append(log: LocalLog, runs: Iterable[Iterator[Event]]) -> None:
    """Many runs at once, but one event of each: a failed write must not leave a gap with later events behind it."""
    waiting = iter(runs)
    active: list[Iterator[Event]] = []
    while active := [*active, *islice(waiting, _RUNS_AT_ONCE - len(active))]:
        sent = [(run, log.append(event)) for run in active if (event := next(run, None)) is not None]
        for _, receipt in sent:
            receipt.result()
        active = [run for run, _ in sent]
