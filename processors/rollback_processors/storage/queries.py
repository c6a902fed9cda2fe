"""Reads of a store. Safe from any thread, and they never wait for a writer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from rollback_processors.changes import Change
from rollback_processors.core import RunState, evolve
from rollback_processors.core.resource.uses import Stage, Use
from rollback_processors.storage import event_rows, tables
from rollback_processors.storage.conditions import Apps, where
from rollback_processors.storage.database import Database
from rollback_processors.views import case_of, command_of
from rollback_schemas.cases import Case
from rollback_schemas.commands import Command
from rollback_schemas.envelope import Event
from rollback_schemas.events import EventUnreadable
from rollback_schemas.listings import RunRow
from rollback_schemas.questions import Need
from rollback_schemas.setting_aside import read_row
from rollback_schemas.vocabulary import WHOLE_RUN, RunStatus

_PAGE = 1_000

_USE = "run_id, number, turn, stage, settle, wrote_at, undone_after_turn, writes"
_USES_AT_EACH_STAGE = 16
_STAGES_AFTER_AN_UNDO = f"'{Stage.UNDOING}', '{Stage.REVERSED}', '{Stage.STANDING}', '{Stage.COMPENSATED}'"


def _newest_at_each_stage(condition: str, limit: int, stages: Iterable[Stage] = Stage) -> str:
    return " UNION ALL ".join(
        f"""SELECT * FROM (SELECT {_USE} FROM steps INDEXED BY uses
        WHERE resource = ?1 AND stage = '{stage}' AND {condition} ORDER BY turn DESC LIMIT {limit})"""
        for stage in stages
    )


_ANY_USES = f"SELECT {_USE} FROM steps INDEXED BY uses WHERE resource = ? LIMIT {_USES_AT_EACH_STAGE + 1}"
_NEWEST = _newest_at_each_stage("1", _USES_AT_EACH_STAGE)
_USES = f"{_NEWEST} UNION ALL {_newest_at_each_stage('run_id != ?2', 1)}"
_USES_IN_AN_UNDOS_WAY = " UNION ALL ".join(
    [
        _NEWEST,
        _newest_at_each_stage(
            "run_id != ?2 AND turn >= ?3", 1, (Stage.HOLDING, Stage.STANDING, Stage.QUEUED, Stage.WAITING)
        ),
        _newest_at_each_stage("run_id != ?2", 1, [Stage.UNDOING]),
    ]
)
_USES_UP_TO = _newest_at_each_stage("turn <= ?2", _USES_AT_EACH_STAGE)


class HeldAction(NamedTuple):
    """An action whose undos are held through an outage, with one of those steps."""

    app: str
    action: str
    steps: int
    run_id: str
    number: int


class Queries:
    USES_AT_EACH_STAGE = _USES_AT_EACH_STAGE

    def __init__(self, database: Database, on_stale: Callable[[str], None] | None = None) -> None:
        """`on_stale` is told of a run with an unreadable row that the derived tables do not know of."""
        self.database = database
        self._on_stale = on_stale

    def select(self, statement: str, *parameters: object) -> list[tuple[Any, ...]]:
        with self.database.reading() as connection:
            return connection.execute(statement, parameters).fetchall()

    def event_in(self, row: event_rows.Row) -> Event:
        """Or its stand-in, if it cannot be read."""
        event = read_row(*row)
        if type(event.data) is EventUnreadable and not event.data.dead_letter and self._on_stale is not None:
            with self.database.reading() as connection:
                if tables.lacks_hole(connection, row[0]):
                    self._on_stale(row[1])
        return event

    def rows_of(self, run_id: str, since: int = 0) -> list[event_rows.Row]:
        with self.database.reading() as connection:
            return event_rows.read_run(connection, run_id, since=since)

    def holes(self, run_id: str | None = None) -> list[tuple[Any, ...]]:
        """The run id and the account of each event that was set aside as unreadable."""
        return self.select(
            "SELECT run_id, account FROM holes WHERE ?1 IS NULL OR run_id = ?1 ORDER BY position", run_id
        )

    def timeline(self, run_id: str) -> Iterator[Change]:
        """Each of the run's events with the state before and after it, whether it counted or not."""
        state = RunState(run_id)
        for row in self.rows_of(run_id):
            event = self.event_in(row)
            before, state = state, evolve(state, event, row[2])
            yield Change(row[0], event, before, state)

    def state(self, run_id: str) -> RunState:
        """The run's state. Its `phase` is `None` if there is no such run."""
        state = RunState(run_id)
        for change in self.timeline(run_id):
            state = change.after
        return state

    def status(self, run_id: str) -> RunStatus | None:
        rows = self.select("SELECT status FROM runs WHERE run_id = ?", run_id)
        return RunStatus(rows[0][0]) if rows else None

    def app_of(self, run_id: str) -> str | None:
        rows = self.select("SELECT app FROM runs WHERE run_id = ?", run_id)
        return rows[0][0] if rows else None

    def runs(
        self, *, status: str | None = None, app: str | None = None, apps: Apps = None, limit: int = 50
    ) -> list[RunRow]:
        """Newest first."""
        condition, values = where(apps, {"status = ?": status, "app = ?": app})
        rows = self.select(
            f"""SELECT position, run_id, app, status, started_at,
                (SELECT count(*) FROM steps WHERE steps.run_id = runs.run_id AND number != {WHOLE_RUN})
            FROM runs WHERE {condition} ORDER BY position DESC LIMIT ?""",
            *values,
            limit,
        )
        return [RunRow(row[0], row[1], row[2], RunStatus(row[3]), row[4], row[5]) for row in rows]

    def newest_runs(
        self, status: RunStatus | None, app: str | None, *, searched: int, limit: int
    ) -> list[tuple[int, str]]:
        """The positions and ids of an app's runs, from among the newest `searched` of all apps."""
        query = f"""SELECT position, run_id FROM (
                SELECT position, run_id, app FROM runs WHERE {"1" if status is None else f"status = '{status}'"}
                ORDER BY position DESC LIMIT ?1
            ) WHERE ?2 IS NULL OR app = ?2 ORDER BY position DESC LIMIT ?3"""
        return self.select(query, searched, app, limit)

    def event_count(self, run_id: str) -> int:
        return int(self.select("SELECT count(*) FROM events WHERE run_id = ?", run_id)[0][0])

    def paused_runs(self, app: str, key: str) -> list[str]:
        query = "SELECT run_id FROM runs WHERE pause_key = ? AND app = ? ORDER BY position"
        return [run_id for (run_id,) in self.select(query, key, app)]

    def cases(self, keys: Sequence[tuple[str, int]]) -> list[Case]:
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

    def untaken_commands(self, app: str, now: float) -> list[tuple[Need, str]]:
        """Each with its id. Those that are left to an outside poller are not among them."""
        query = """SELECT run_id, number, kind, action, reversibility, method, site, id FROM commands
            WHERE app = ? AND kind != 'external' AND free_at <= ?"""
        return [(Need(*row[:-1]), row[-1]) for row in self.select(query, app, now)]

    def cases_awaiting_workers(self, app: str) -> list[Need]:
        query = """SELECT run_id, number, awaits, action, reversibility, method, site
            FROM steps INDEXED BY cases_awaiting_workers WHERE awaits IS NOT NULL AND app = ?"""
        return [Need(*row) for row in self.select(query, app)]

    def uses(self, resource: str, run_id: str = "", *, undoing_turn: int | None = None) -> list[Use]:
        """Enough of a resource's history for its policy: the newest steps at each stage, and another run's newest.

        Finding that means passing all of this run's own. So for an undo, only one that can be in its way is sought.
        """
        rows = self.select(_ANY_USES, resource)
        if len(rows) > _USES_AT_EACH_STAGE:
            query, turn = (_USES, ()) if undoing_turn is None else (_USES_IN_AN_UNDOS_WAY, (undoing_turn,))
            rows = list(dict.fromkeys(self.select(query, resource, run_id, *turn)))
        return list(map(Use._make, rows))

    def uses_up_to(self, resource: str, turn: int) -> list[Use]:
        """The steps that have this turn, and the nearest before it."""
        return list(map(Use._make, self.select(_USES_UP_TO, resource, turn)))

    def undone_since(self, resource: str, use: Use) -> list[Use]:
        """The older steps whose undo began after this one had acted, oldest first."""
        query = f"""SELECT {_USE} FROM steps INDEXED BY uses WHERE resource = ?1 AND undone_after_turn IS NOT NULL
            AND stage IN ({_STAGES_AFTER_AN_UNDO}) AND turn <= ?2
            AND iif(run_id = ?3, (turn, number) < (?2, ?4), turn < ?2 AND undone_after_turn >= ?2)
            ORDER BY turn, number"""
        return list(map(Use._make, self.select(query, resource, use.turn, use.run_id, use.number)))

    def next_in_line(self, resource: str) -> Use | None:
        """The newest of the undos that wait for their turn."""
        query = f"SELECT {_USE} FROM steps WHERE resource = ? AND stage = ? ORDER BY turn DESC LIMIT 1"
        return next(map(Use._make, self.select(query, resource, Stage.WAITING.value)), None)

    def resources_waited_for(self, app: str) -> list[str]:
        query = "SELECT DISTINCT resource FROM steps INDEXED BY waiting_undos WHERE waits_for = 'turn' AND app = ?"
        return [resource for (resource,) in self.select(query, app)]

    def held_undos(self, app: str) -> list[Need]:
        query = """SELECT run_id, number, waits_for, action, reversibility, method, site
            FROM steps INDEXED BY waiting_undos WHERE waits_for IN ('undo', 'probe') AND app = ?"""
        return [Need(*row) for row in self.select(query, app)]

    def outages(self) -> list[HeldAction]:
        query = """SELECT app, action, count(*), run_id, number FROM steps INDEXED BY waiting_undos
            WHERE waits_for IN ('undo', 'probe') GROUP BY app, action"""
        return [HeldAction(*row) for row in self.select(query)]

    def events(self, after: int = 0) -> Iterator[event_rows.Row]:
        """Every stored event past a position, in log order."""
        while True:
            with self.database.reading() as connection:
                rows = event_rows.read_after(connection, after, _PAGE)
            if not rows:
                return
            yield from rows
            after = rows[-1][0]
