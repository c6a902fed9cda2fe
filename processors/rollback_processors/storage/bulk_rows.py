"""Reads about bulk rollbacks. Here a bulk rollback goes by its subject in the log."""

from typing import NamedTuple

from rollback_processors.storage.conditions import Apps, where
from rollback_processors.storage.queries import Queries
from rollback_schemas.limits import MAX_ANCESTORS
from rollback_schemas.vocabulary import RunStatus


class BulkRow(NamedTuple):
    subject: str
    requested_at: float
    by: str
    reason: str
    filter: str


def bulks(queries: Queries, apps: Apps, limit: int, subject: str | None = None) -> list[BulkRow]:
    """Newest first. One that has a run of another app is left out, since its reason and filter may tell of that."""
    is_shown, shown_values = where(apps)
    is_wanted, values = where(None, {"run_id = ?": subject})
    has_no_other = f"""NOT EXISTS (SELECT 1 FROM bulk_runs LEFT JOIN runs ON runs.run_id = member
        WHERE bulk_runs.run_id = bulks.run_id AND (app IS NULL OR NOT {is_shown}))"""
    query = f"""SELECT run_id, requested_at, requested_by, reason, filter FROM bulks
        WHERE {is_wanted} AND {"1" if apps is None else has_no_other} ORDER BY requested_at DESC LIMIT ?"""
    return list(map(BulkRow._make, queries.select(query, *values, *shown_values, limit)))


class Member(NamedTuple):
    run_id: str
    app: str | None
    status: RunStatus | None
    """`None` until the request has reached it."""


def members(queries: Queries, subject: str) -> list[Member]:
    """A parent's row has what its children last reported, so an unfinished descendant's own row comes first."""
    query = f"""WITH RECURSIVE below (member, run_id, status, depth) AS (
            SELECT member, runs.run_id, status, 1 FROM bulk_runs CROSS JOIN runs ON parent = member
            WHERE bulk_runs.run_id = ?1
            UNION ALL SELECT member, runs.run_id, runs.status, depth + 1 FROM below
            CROSS JOIN runs ON parent = below.run_id WHERE depth < {MAX_ANCESTORS}
        ), unfinished (member, status) AS (
            SELECT member, max(status) FROM below WHERE status IN ('needs_human', 'rolling_back') GROUP BY member
        )
        SELECT bulk_runs.member, app, CASE WHEN NOT has_failed THEN NULL
            WHEN runs.status = 'rolling_back' THEN runs.status ELSE coalesce(unfinished.status, runs.status) END
        FROM bulk_runs LEFT JOIN runs ON runs.run_id = bulk_runs.member
        LEFT JOIN unfinished ON unfinished.member = bulk_runs.member WHERE bulk_runs.run_id = ?1"""
    rows = queries.select(query, subject)
    return [Member(run_id, app, status and RunStatus(status)) for run_id, app, status in rows]


def runs_reached_by(queries: Queries, subject: str) -> set[str]:
    """Its runs and their descendants. There are none if there is no such bulk rollback."""
    query = """WITH RECURSIVE reached (run_id) AS (
            SELECT member FROM bulk_runs WHERE run_id = ?
            UNION SELECT runs.run_id FROM reached CROSS JOIN runs ON parent = reached.run_id
        ) SELECT run_id FROM reached"""
    return {run_id for (run_id,) in queries.select(query, subject)}


def listed_ancestor(queries: Queries, run_id: str) -> str | None:
    """The nearest of the run and its ancestors that a bulk rollback has been requested for."""
    query = f"""WITH RECURSIVE above (run_id, depth) AS (
            SELECT ?, 0 UNION ALL SELECT parent, depth + 1 FROM above CROSS JOIN runs USING (run_id)
            WHERE parent IS NOT NULL AND depth < {MAX_ANCESTORS}
        ) SELECT above.run_id FROM above CROSS JOIN bulk_runs ON member = above.run_id ORDER BY depth LIMIT 1"""
    return next((found for (found,) in queries.select(query, run_id)), None)


class Standing(NamedTuple):
    stage: str
    status: str
    reason: str | None
    claimed_by: str | None
    app: str
    site: str | None


def standing_of(queries: Queries, run_id: str, number: int) -> Standing:
    query = f"SELECT {', '.join(Standing._fields)} FROM steps WHERE run_id = ? AND number = ?"
    return Standing._make(queries.select(query, run_id, number)[0])


def parents_of(queries: Queries, run_id: str) -> list[str]:
    """Nearest first."""
    found: list[str] = []
    while len(found) < MAX_ANCESTORS:
        rows = queries.select("SELECT parent FROM runs WHERE run_id = ? AND parent IS NOT NULL", run_id)
        if not rows:
            break
        found.append(run_id := rows[0][0])
    return found
