"""The steps on one resource, by turn. The index has them by stage first, so a page merges the newest of each stage."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from rollback_processors.core import StepState
from rollback_processors.core.resource.uses import Stage
from rollback_processors.storage.conditions import Apps, where
from rollback_processors.storage.queries import Queries
from rollback_schemas.vocabulary import StepStatus

NOT_UNDONE = tuple(stage for stage in Stage if stage not in (Stage.REVERSED, Stage.GONE))

_ON_THE_RESOURCE = "steps INDEXED BY uses WHERE resource = ?"
_IS_NOT_UNDONE = f"stage IN {tuple(map(str, NOT_UNDONE))}"
_IS_LATER = "turn >= ?2 AND (turn > ?2 OR run_id != ?3 OR number > ?4)"
_NEWEST_FIRST = "ORDER BY turn DESC, run_id DESC, number DESC"


class Turn(NamedTuple):
    turn: int
    run_id: str
    number: int


def newest_turns(
    queries: Queries,
    resource: str,
    apps: Apps,
    *,
    limit: int,
    stages: Iterable[Stage] = Stage,
    before: Turn | None = None,
) -> list[Turn]:
    condition, values = where(apps, {"(turn, run_id, number) < (?, ?, ?)": before})
    # One statement, so that a step which changes its stage meanwhile is neither missed nor found twice.
    each_stage = [
        f"""SELECT * FROM (SELECT turn, run_id, number FROM {_ON_THE_RESOURCE} AND stage = '{stage}' AND {condition}
        {_NEWEST_FIRST} LIMIT {limit})"""
        for stage in stages
    ]
    query = f"{' UNION ALL '.join(each_stage)} {_NEWEST_FIRST} LIMIT {limit}"
    return list(map(Turn._make, queries.select(query, *[resource, *values] * len(each_stage))))


def turn_of(queries: Queries, resource: str, apps: Apps, run_id: str, number: int) -> Turn | None:
    condition, values = where(apps, {"run_id = ?": run_id, "number = ?": number, "resource = ?": resource})
    rows = queries.select(f"SELECT turn, run_id, number FROM steps WHERE {condition}", *values)
    return Turn(*rows[0]) if rows else None


def count_by_status(queries: Queries, resource: str, apps: Apps) -> dict[StepStatus, int]:
    condition, values = where(apps)
    query = f"SELECT status, count(*) FROM {_ON_THE_RESOURCE} AND {condition} GROUP BY status"
    return {StepStatus(status): count for status, count in queries.select(query, resource, *values)}


def is_shared(queries: Queries, resource: str, apps: Apps, turn: Turn) -> bool:
    """Whether a step of another run, which is not undone, has the same turn."""
    condition, values = where(apps, {"turn = ?": turn.turn, "run_id != ?": turn.run_id})
    query = f"SELECT 1 FROM {_ON_THE_RESOURCE} AND {_IS_NOT_UNDONE} AND {condition} LIMIT 1"
    return bool(queries.select(query, resource, *values))


def is_used_by_others_since(queries: Queries, resource: str, apps: frozenset[str], turn: int) -> bool:
    query = f"""SELECT 1 FROM {_ON_THE_RESOURCE} AND {_IS_NOT_UNDONE} AND turn >= ?
        AND app NOT IN (SELECT value FROM json_each(?)) LIMIT 1"""
    return bool(queries.select(query, resource, turn, json.dumps(sorted(apps))))


def is_superseded(queries: Queries, run_id: str, step: StepState) -> bool:
    """Whether a later step has used its resource. One that was itself undone has left it as it found it."""
    query = f"""SELECT 1 FROM {_ON_THE_RESOURCE} AND stage IN {tuple(map(str, (*NOT_UNDONE, Stage.GONE)))}
        AND {_IS_LATER} AND status NOT IN ('deferred', 'not_applied', 'reversed') LIMIT 1"""
    return bool(queries.select(query, step.intent.resource, step.intent.turn, run_id, step.number))


def last_undone_above(queries: Queries, run_id: str, step: StepState) -> Turn | None:
    """Of the later steps on its resource, the one that was reversed last.

    Undos go newest first, so that is the oldest of those whose undo began after the newest turn. Unlike times of
    arrival, that order is the same in every copy.
    """
    query = f"""SELECT turn, run_id, number FROM {_ON_THE_RESOURCE} AND stage = '{Stage.REVERSED}'
        AND {_IS_LATER} ORDER BY undone_after_turn DESC, turn, wrote_at DESC LIMIT 1"""
    rows = queries.select(query, step.intent.resource, step.intent.turn, run_id, step.number)
    return Turn(*rows[0]) if rows else None
