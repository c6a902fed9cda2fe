"""A ledger's events as JSON Lines, in log order."""

from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import takewhile

from rollback_processors.store import Queries
from rollback_producers.sqlite import log
from rollback_schemas.envelope import PAYLOADS, decode_stored
from rollback_schemas.events import ImportFinished, ImportStarted

MARKERS = (ImportStarted, ImportFinished)
"""They tell how history reached one ledger, and are no part of it."""


def export_lines(queries: Queries, runs: Collection[str] = ()) -> Iterator[bytes]:
    """What was in the log when this began, of all runs or only these."""
    with queries.database.reading() as connection:
        end = log.last_position(connection)
    status_of = lru_cache(maxsize=4096)(queries.status)
    for _, run_id, _, body in takewhile(lambda row: row[0] <= end, queries.events()):
        if runs and run_id not in runs:
            continue
        event = decode_stored(body)
        # Such as a confirmation for a run that never was. An import would take it for a run without its beginning.
        stray = status_of(run_id) is None and event.type in PAYLOADS
        if not (stray or isinstance(event.data, MARKERS)):
            # Another producer's JSON may span lines, but only between its tokens.
            yield body.replace("\r", "").replace("\n", "").encode() + b"\n"
