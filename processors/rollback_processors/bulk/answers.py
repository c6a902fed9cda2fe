"""Answers the questions about bulk rollbacks."""

from collections import Counter
from typing import Any

from rollback_processors.bulk.preview import Ask, preview_of_bulk
from rollback_processors.storage import Queries, bulk_rows
from rollback_processors.storage.conditions import Apps
from rollback_producers.errors import UnknownRun
from rollback_schemas.base import utc
from rollback_schemas.bulk import SUBJECT_PREFIX, BulkOf, BulkRollback, Bulks, PreviewOfBulk
from rollback_schemas.limits import check_name
from rollback_schemas.questions import Question
from rollback_schemas.vocabulary import RunStatus

_WORST_FIRST = (RunStatus.ROLLING_BACK, RunStatus.NEEDS_HUMAN, RunStatus.RESOLVED, RunStatus.ROLLED_BACK)


def answer_about_bulk(question: Question[Any], queries: Queries, ask: Ask, apps: Apps) -> Any:
    match question:
        case PreviewOfBulk(wanted):
            return preview_of_bulk(wanted, queries, ask, apps)
        case Bulks(limit):
            return [_progress(row, queries) for row in bulk_rows.bulks(queries, apps, limit)]
        case BulkOf(bulk_id):
            for row in bulk_rows.bulks(queries, apps, 1, SUBJECT_PREFIX + check_name(bulk_id, "bulk rollback's id")):
                return _progress(row, queries)
            raise UnknownRun(f"There is no bulk rollback {bulk_id!r}. `rollback-ledger bulk` lists them.")
    raise TypeError(f"A store cannot answer {type(question).__name__}.")


def _progress(row: bulk_rows.BulkRow, queries: Queries) -> BulkRollback:
    members = bulk_rows.members(queries, row.subject)
    counts = Counter(member.status for member in members)
    return BulkRollback(
        id=row.subject.removeprefix(SUBJECT_PREFIX),
        by=row.by,
        reason=row.reason,
        filter=row.filter,
        requested_at=utc(row.requested_at),
        apps=sorted({member.app for member in members if member.app}),
        status=RunStatus.ROLLING_BACK if counts[None] else next(status for status in _WORST_FIRST if counts[status]),
        runs=len(members),
        waiting=counts[None],
        rolling_back=counts[RunStatus.ROLLING_BACK],
        rolled_back=counts[RunStatus.ROLLED_BACK],
        needs_human=counts[RunStatus.NEEDS_HUMAN],
        resolved=counts[RunStatus.RESOLVED],
    )
