"""Reads of a store. Safe from any thread, and they never wait for a writer."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from rollback_processors.changes import Change
from rollback_processors.core import RunState, evolve
from rollback_processors.views import case_of, command_of
from rollback_producers.journal import ResourceUse
from rollback_producers.sqlite import log
from rollback_producers.sqlite.database import Database
from rollback_schemas.cases import Case
from rollback_schemas.commands import Command
from rollback_schemas.envelope import decode_stored
from rollback_schemas.limits import step_id
from rollback_schemas.vocabulary import RunStatus

_PAGE = 1_000


class RunRow(NamedTuple):
    position: int
    run_id: str
    app: str
    status: RunStatus
    started_at: float
    steps: int


class Rival(NamedTuple):
    """Another run's newer step on the same resource."""

    step_id: str
    standing: bool
    """False while it is being rolled back itself."""


class Need(NamedTuple):
    """A step that needs a worker, with what decides whether one fits."""

    run_id: str
    number: int
    kind: str
    action: str
    reversibility: str
    method: str
    site: str | None


class Queries:
    def __init__(self, database: Database) -> None:
        self.database = database

    def select(self, statement: str, *parameters: object) -> list[tuple[Any, ...]]:
        with self.database.reading() as connection:
            return connection.execute(statement, parameters).fetchall()

    def timeline(self, run_id: str) -> Iterator[Change]:
        """Each of the run's events with the state before and after it, whether it counted or not."""
        with self.database.reading() as connection:
            rows = log.read_run(connection, run_id)
        state = RunState(run_id)
        for position, _, arrived_at, body in rows:
            event = decode_stored(body)
            before, state = state, evolve(state, event, arrived_at)
            yield Change(position, event, before, state)

    def state(self, run_id: str) -> RunState:
        """The run's state. Its `phase` is `None` if there is no such run."""
        state = RunState(run_id)
        for change in self.timeline(run_id):
            state = change.after
        return state

    def status(self, run_id: str) -> RunStatus | None:
        rows = self.select("SELECT status FROM runs WHERE run_id = ?", run_id)
        return RunStatus(rows[0][0]) if rows else None

    def runs(
        self, *, status: str | None = None, app: str | None = None, before: int | None = None, limit: int = 50
    ) -> list[RunRow]:
        """Newest first. Pass the last row's `position` as `before` for the next page."""
        filters = {"status = ?": status, "app = ?": app, "position < ?": before}
        used = {clause: value for clause, value in filters.items() if value is not None}
        rows = self.select(
            f"""SELECT position, run_id, app, status, started_at,
                (SELECT count(*) FROM steps WHERE steps.run_id = runs.run_id)
            FROM runs WHERE {" AND ".join(used) or "1"} ORDER BY position DESC LIMIT ?""",
            *used.values(),
            limit,
        )
        return [RunRow(row[0], row[1], row[2], RunStatus(row[3]), row[4], row[5]) for row in rows]

    def paused_runs(self, app: str, key: str) -> list[str]:
        query = "SELECT run_id FROM runs WHERE pause_key = ? AND app = ? ORDER BY position"
        return [run_id for (run_id,) in self.select(query, key, app)]

    def open_cases(self, limit: int = -1) -> list[Case]:
        """Most urgent first."""
        query = "SELECT run_id, number FROM steps WHERE status = 'needs_human' ORDER BY due_at, run_id, number LIMIT ?"
        return [case for case in self.cases(self.select(query, limit)) if case.outcome is None]

    def cases(self, keys: list[tuple[Any, ...]]) -> list[Case]:
        """The cases of these steps, each given as a run id and a step number."""
        numbers: dict[str, list[int]] = {}
        for run_id, number in keys:
            numbers.setdefault(run_id, []).append(number)
        found: dict[tuple[Any, ...], Case] = {}
        for run_id, wanted in numbers.items():
            run = self.state(run_id)
            for number in wanted:
                step = run.steps.get(number)
                if step is not None and step.case is not None:
                    found[run_id, number] = case_of(run, step, step.case)
        return [found[key] for key in keys if key in found]

    def open_command(self, run_id: str, number: int) -> Command | None:
        run = self.state(run_id)
        step = run.steps.get(number)
        return command_of(run, step, step.command) if step is not None and step.command is not None else None

    def cases_awaiting_workers(self, app: str) -> list[Need]:
        query = """SELECT run_id, number, awaits, action, reversibility, method, site
            FROM steps INDEXED BY cases_awaiting_workers WHERE awaits IS NOT NULL AND app = ?"""
        return [Need(*row) for row in self.select(query, app)]

    def resource_use(self, resource: str) -> ResourceUse:
        rows = self.select(
            """SELECT 'turn', '', coalesce(max(turn), 0) FROM steps WHERE resource = ?1
            UNION ALL SELECT hold, run_id, number FROM steps INDEXED BY steps_in_rollback
            WHERE resource = ?1 AND hold IN ('queued', 'undoing', 'reversed')""",
            resource,
        )
        steps: dict[str, list[tuple[str, int]]] = {"turn": [], "queued": [], "undoing": [], "reversed": []}
        for hold, run_id, number in rows:
            steps[hold].append((run_id, number))
        return ResourceUse(steps["turn"][0][1], steps["queued"], steps["undoing"], steps["reversed"])

    def rival(self, command: Command) -> Rival | None:
        """Steps with equal turns raced. Each stands in the other's way, and their undos go by run id."""
        rows = self.select(
            """SELECT run_id, number, hold = 'standing' FROM steps INDEXED BY steps_by_resource
            WHERE resource = ?1 AND turn >= ?2 AND run_id != ?3
            AND (hold = 'standing' OR (hold IN ('queued', 'undoing') AND (turn, run_id) > (?2, ?3))) LIMIT 1""",
            command.resource,
            command.turn,
            command.run_id,
        )
        return Rival(step_id(rows[0][0], rows[0][1]), bool(rows[0][2])) if rows else None

    def events(self, after: int = 0) -> Iterator[log.Row]:
        """Every stored event past a position, in log order."""
        while True:
            with self.database.reading() as connection:
                rows = log.read_after(connection, after, _PAGE)
            if not rows:
                return
            yield from rows
            after = rows[-1][0]
