"""A ledger's events as JSON Lines, in log order."""

from collections.abc import Callable, Collection, Iterator
from functools import lru_cache, partial
from itertools import takewhile

from rollback_processors.families import tree_of
from rollback_processors.storage import Queries, event_rows
from rollback_processors.storage.bulk_rows import bulks
from rollback_schemas.envelope import PAYLOADS, Event, decode, encode
from rollback_schemas.errors import InvalidInput
from rollback_schemas.events import EventUnreadable, ImportFinished, ImportStarted
from rollback_schemas.packing import with_its_envelope
from rollback_schemas.setting_aside import stand_in_for_row
from rollback_schemas.sign_outs import SignedOut

MARKERS = (ImportStarted, ImportFinished)
"""They tell how history reached one ledger, and are no part of it."""


def export_lines(
    queries: Queries, runs: Collection[str] = (), on_hole: Callable[[tuple[str, str]], None] | None = None
) -> Iterator[bytes]:
    """What was in the log when this began, of all runs or only these and their descendants.

    `on_hole` gets a run id and an account.
    """
    with queries.database.reading() as connection:
        end = event_rows.last_position(connection)
    runs = _with_descendants(queries, runs)  # After `end` is fixed, so that no child joins unseen in between.
    is_known = lru_cache(maxsize=4096)(partial(_is_known, queries))
    for row in takewhile(lambda row: row[0] <= end, queries.events()):
        if runs and row[1] not in runs:
            continue
        body, event = _importable(queries, row)
        is_hole = False
        if isinstance(event.data, EventUnreadable):
            hole = (row[1], event.data.account)
            is_hole = not event.data.dead_letter or hole in queries.holes(row[1])
            if is_hole and on_hole is not None:
                on_hole(hole)
        # Such as a confirmation for a run that never was. An import would take it for a run without its beginning.
        stray = not is_known(row[1]) and event.type in PAYLOADS and not is_hole
        if not (stray or isinstance(event.data, MARKERS) or event.type == SignedOut.TYPE):
            # Another producer's JSON may span lines, but only between its tokens.
            yield body.replace(b"\r", b"").replace(b"\n", b"") + b"\n"


def parents_left_out(queries: Queries, runs: Collection[str]) -> dict[str, str]:
    """By child, for an export of these runs."""
    parents = {run_id: parent.run_id for run_id in runs if (parent := queries.state(run_id).family.parent)}
    exported = _with_descendants(queries, runs) if parents else ()
    return {child: parent for child, parent in sorted(parents.items()) if parent not in exported}


def _is_known(queries: Queries, subject: str) -> bool:
    return queries.status(subject) is not None or bool(bulks(queries, None, 1, subject))


def _with_descendants(queries: Queries, runs: Collection[str]) -> set[str]:
    """A parent cannot be rolled back without its children."""
    return {run.id for run_id in runs for run in tree_of(queries.state(run_id), queries.state).runs()}


def _importable(queries: Queries, row: event_rows.Row) -> tuple[bytes, Event]:
    """A row that an import would refuse travels inside a stand-in, even if this ledger can read it."""
    try:
        body = with_its_envelope(row[1], row[3])
        event = decode(body)
        if event.subject == row[1]:
            return body if body is row[3] else encode(event), event
        event = queries.event_in(row)
    except InvalidInput as error:
        event = queries.event_in(row)
        if not isinstance(event.data, EventUnreadable):
            event = stand_in_for_row(*row[:3], body, error)
    return encode(event), event
