"""The derived tables. They are indexes into the events: a run's full state is always a fold of those."""

import sqlite3
from dataclasses import dataclass, field
from typing import Any

from rollback_processors.core import RunState, StepState
from rollback_processors.core.resource.uses import Stage, stage_of, use_of
from rollback_processors.core.run.phases import Held
from rollback_processors.core.run.state import NEVER
from rollback_processors.mismatches import may_mismatch
from rollback_processors.storage.rows import execute_for_rows
from rollback_processors.views import awaited_by
from rollback_schemas.vocabulary import CommandKind, Method, RunStatus, StepStatus

DERIVED_VERSION = 8
"""Raise this when the tables or their meaning change. A store of another version is rebuilt when it is opened."""

TABLES = (
    "derived",
    "runs",
    "steps",
    "commands",
    "case_feed",
    "holes",
    "conversations",
    "bulks",
    "bulk_runs",
    "edited_runs",
)

_SCHEMA = """
CREATE TABLE derived (version INTEGER NOT NULL);

CREATE TABLE runs (
    position INTEGER PRIMARY KEY,  -- of the run's first event
    run_id TEXT NOT NULL UNIQUE,
    app TEXT NOT NULL,
    status TEXT NOT NULL,
    started_at REAL NOT NULL,
    pause_key TEXT,
    is_divided INTEGER NOT NULL,   -- it has had a rewind, or has children
    has_failed INTEGER NOT NULL,   -- as a whole, which its status does not tell
    parent TEXT,
    wake_at REAL                   -- the durable timer: when the processor must look at the run, at the latest
);
CREATE INDEX runs_by_status ON runs (status, position);
CREATE INDEX runs_by_pause ON runs (pause_key) WHERE pause_key IS NOT NULL;
CREATE INDEX runs_by_parent ON runs (parent) WHERE parent IS NOT NULL;
CREATE INDEX runs_by_timer ON runs (wake_at) WHERE wake_at IS NOT NULL;

CREATE TABLE steps (
    run_id TEXT NOT NULL,
    number INTEGER NOT NULL,
    app TEXT NOT NULL,
    action TEXT NOT NULL,
    reversibility TEXT NOT NULL,
    method TEXT NOT NULL,
    site TEXT,
    status TEXT NOT NULL,
    confirm_seconds REAL,
    retractions INTEGER NOT NULL,
    resource TEXT,                 -- this and the next six are its `Use`
    turn INTEGER,
    stage TEXT,
    settle REAL,
    wrote_at REAL,
    undone_after_turn INTEGER,
    writes INTEGER,
    waits_for TEXT,                -- its turn, or in an outage the kind of command that is held
    may_mismatch INTEGER,          -- its latest read may contradict its status
    reason TEXT,                   -- this and the rest describe the step's case, if it has had one
    opened_at REAL,
    due_at REAL,
    closed_at REAL,
    claimed_by TEXT,
    awaits TEXT,                   -- the kind of command that an unclaimed no_handler case needs a worker for
    PRIMARY KEY (run_id, number)
) WITHOUT ROWID;
CREATE INDEX uses ON steps (resource, stage, turn) WHERE resource IS NOT NULL;
CREATE INDEX waiting_undos ON steps (waits_for, app, action) WHERE waits_for IS NOT NULL;
CREATE INDEX open_cases ON steps (due_at, run_id, number, claimed_by) WHERE status = 'needs_human';
CREATE INDEX closed_cases ON steps (closed_at) WHERE closed_at IS NOT NULL;
CREATE INDEX cases_awaiting_workers ON steps (app) WHERE awaits IS NOT NULL;

CREATE TABLE commands (            -- those that are open and unclaimed
    run_id TEXT NOT NULL,
    number INTEGER NOT NULL,
    id TEXT NOT NULL,
    app TEXT NOT NULL,
    kind TEXT NOT NULL,            -- undo, probe, look, or external for a probe that is left to an outside poller
    action TEXT NOT NULL,
    reversibility TEXT NOT NULL,
    method TEXT NOT NULL,
    site TEXT,
    free_at REAL NOT NULL,         -- a poller that takes a probe hides it from the others until then
    PRIMARY KEY (run_id, number)
) WITHOUT ROWID;
CREATE INDEX commands_by_taker ON commands (app, kind, free_at);

CREATE TABLE case_feed (           -- the compensation queue: its key survives a rebuild
    position INTEGER NOT NULL,     -- of the event that changed the case
    number INTEGER NOT NULL,
    run_id TEXT NOT NULL,
    change TEXT NOT NULL,
    PRIMARY KEY (position, number)
) WITHOUT ROWID;

CREATE TABLE holes (               -- the events that were set aside as unreadable
    position INTEGER PRIMARY KEY,  -- of the event that made it known
    run_id TEXT NOT NULL,
    account TEXT NOT NULL
);

CREATE TABLE conversations (
    app TEXT NOT NULL,
    conversation TEXT NOT NULL,
    run_id TEXT NOT NULL,
    PRIMARY KEY (app, conversation, run_id)
) WITHOUT ROWID;

CREATE TABLE bulks (               -- the bulk rollbacks that have been requested
    run_id TEXT PRIMARY KEY,       -- the subject of its record
    requested_at REAL NOT NULL,
    requested_by TEXT NOT NULL,
    reason TEXT NOT NULL,
    filter TEXT NOT NULL,
    wake_at REAL
) WITHOUT ROWID;
CREATE INDEX bulks_by_timer ON bulks (wake_at) WHERE wake_at IS NOT NULL;

CREATE TABLE bulk_runs (
    run_id TEXT NOT NULL,          -- likewise
    member TEXT NOT NULL,
    PRIMARY KEY (run_id, member)
) WITHOUT ROWID;
CREATE INDEX bulks_by_member ON bulk_runs (member);

CREATE TABLE edited_runs (run_id TEXT NOT NULL);

CREATE TRIGGER IF NOT EXISTS note_edits AFTER UPDATE OF body ON events  -- the ledger makes none: someone else did
BEGIN INSERT INTO edited_runs VALUES (new.run_id); END
"""

Row = tuple[Any, ...]
_NO_USE: Row = (None,) * 7
_PLAIN_COLUMNS = 10
"""Most steps have nothing after these, and sqlite3 is slow to bind `None`."""

_PUT_PLAIN_STEP = """INSERT OR REPLACE INTO steps
    (run_id, number, app, action, reversibility, method, site, status, confirm_seconds, retractions) VALUES {rows}"""
_PUT_RUN = """INSERT INTO runs VALUES {rows} ON CONFLICT (position)
    DO UPDATE SET status = excluded.status, pause_key = excluded.pause_key, is_divided = excluded.is_divided,
    has_failed = excluded.has_failed, parent = excluded.parent, wake_at = excluded.wake_at"""


@dataclass
class Writes:
    """The rows that one flush changes."""

    feed: list[Row]
    holes: list[Row]
    runs: list[Row] = field(default_factory=list)
    steps: list[Row] = field(default_factory=list)
    plain_steps: list[Row] = field(default_factory=list)
    commands: list[Row] = field(default_factory=list)
    closed_commands: list[Row] = field(default_factory=list)
    conversations: list[Row] = field(default_factory=list)
    bulks: list[Row] = field(default_factory=list)
    bulk_runs: list[Row] = field(default_factory=list)
    resources: set[str] = field(default_factory=set)
    """Those on which a step has moved on, so that another may now go ahead."""
    has_moved_a_waiting_undo: bool = False

    def put_run(self, position: int, run: RunState, timer: float) -> None:
        wake_at = None if timer == NEVER else timer
        agent = run.agent
        pause_key = agent.pause_key if run.phase is RunStatus.PAUSED else None
        facts = agent.app, str(run.status), agent.started_at, pause_key, _is_divided(run)
        parent = run.family.parent
        self.runs.append((position, run.id, *facts, run.failed, parent and parent.run_id, wake_at))

    def put_bulk(self, stored: RunState, record: RunState, timer: float | None) -> None:
        """With no `timer` yet, it is due at once if anything is left."""
        bulk = record.bulk
        if bulk is None or (request := bulk.request) is None:
            return
        wake_at = None if bulk.lists_relayed == len(bulk.lists) or timer == NEVER else timer or 0.0
        self.bulks.append((record.id, bulk.requested_time, request.by, request.reason, request.filter, wake_at))
        if stored.bulk is None or stored.bulk.request is None:
            self.bulk_runs += [(record.id, member) for runs in bulk.lists for member in runs]

    def put_step(
        self, stored: RunState, run: RunState, number: int, rows: dict[int, Row], hidden_until: dict[str, float]
    ) -> None:
        """`rows` has some of the run's stored step rows, and is kept up to date."""
        step, earlier = run.steps[number], stored.steps.get(number)
        stored_row = None if earlier is None else rows.get(number) or _step_row(stored, earlier)
        if earlier is None and step.intent.conversation is not None:
            self.conversations.append((run.agent.app, step.intent.conversation, run.id))
        row = rows[number] = _step_row(run, step)
        if row != stored_row:
            (self.plain_steps if len(row) == _PLAIN_COLUMNS else self.steps).append(row)
            if step.intent.resource is not None:
                before = None if earlier is None else stage_of(stored, earlier)
                self._note_move(step.intent.resource, before, stage_of(run, step))
        command = None if step.command is None else _command_row(run, step)
        earlier_command = None if earlier is None or earlier.command is None else _command_row(stored, earlier)
        if command is None or step.command is None:
            if earlier_command is not None:
                self.closed_commands.append((run.id, number))
        elif command != earlier_command or step.command.id in hidden_until:
            self.commands.append((*command, hidden_until.get(step.command.id, 0.0)))

    def execute(self, connection: sqlite3.Connection) -> None:
        for statement, rows in (
            (_PUT_RUN, self.runs),
            ("INSERT OR REPLACE INTO steps VALUES {rows}", self.steps),
            (_PUT_PLAIN_STEP, self.plain_steps),
            ("INSERT OR REPLACE INTO commands VALUES {rows}", self.commands),
            ("INSERT INTO case_feed VALUES {rows}", self.feed),
            ("INSERT OR REPLACE INTO holes VALUES {rows}", self.holes),
            ("INSERT OR IGNORE INTO conversations VALUES {rows}", self.conversations),
            ("INSERT OR REPLACE INTO bulks VALUES {rows}", self.bulks),
            ("INSERT OR IGNORE INTO bulk_runs VALUES {rows}", self.bulk_runs),
        ):
            if rows:
                execute_for_rows(connection, statement, rows)
        if self.closed_commands:
            connection.executemany("DELETE FROM commands WHERE run_id = ? AND number = ?", self.closed_commands)

    def _note_move(self, resource: str, before: Stage | None, after: Stage) -> None:
        self.has_moved_a_waiting_undo |= Stage.WAITING in (before, after)
        if before is Stage.WAITING or after not in (Stage.HOLDING, Stage.QUEUED, Stage.UNDOING):
            self.resources.add(resource)


def has_other_facts(stored: RunState, run: RunState) -> bool:
    """Whether its row differs in more than the status and the timer."""
    return run.agent is not stored.agent or run.failed != stored.failed or _is_divided(run) != _is_divided(stored)


def _is_divided(run: RunState) -> bool:
    return bool(run.parts.rewinds or run.family.children)


def has_waiting_undos(connection: sqlite3.Connection) -> bool:
    return connection.execute("SELECT 1 FROM steps WHERE waits_for = 'turn' LIMIT 1").fetchone() is not None


def delete_run(connection: sqlite3.Connection, run_id: str) -> None:
    for table in TABLES[1:]:
        connection.execute(f"DELETE FROM {table} WHERE run_id = ?", (run_id,))


def lacks_hole(connection: sqlite3.Connection, position: int) -> bool:
    return connection.execute("SELECT 1 FROM holes WHERE position = ?", (position,)).fetchone() is None


def is_current(connection: sqlite3.Connection) -> bool:
    present = {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
    if not present.issuperset(TABLES):
        return False
    return connection.execute("SELECT version FROM derived").fetchall() == [(DERIVED_VERSION,)]


def recreate(connection: sqlite3.Connection) -> None:
    # A process of format 1 that still has the file open reads `folded` before each write, and so is stopped.
    for table in (*TABLES, "folded"):
        connection.execute(f"DROP TABLE IF EXISTS {table}")
    # Not executescript, which would commit the surrounding transaction.
    for statement in _SCHEMA.split(";\n"):
        connection.execute(statement)
    connection.execute("INSERT INTO derived VALUES (?)", (DERIVED_VERSION,))


def _step_row(run: RunState, step: StepState) -> Row:
    intent, case = step.intent, step.case
    use, waits_for = _NO_USE, None
    if intent.resource is not None:
        _, _, turn, stage, *rest = use_of(run, step)
        use, waits_for = (intent.resource, turn, str(stage), *rest), "turn" if stage is Stage.WAITING else None
    if step.status is StepStatus.REVERSING and isinstance(step.round.phase, Held):
        waits_for = str(step.round.phase.command_kind)
    row = (
        run.id,
        intent.step,
        run.agent.app,
        intent.action,
        str(step.reversibility),
        str(step.method),
        step.site,
        str(step.status),
        step.confirm_seconds,
        step.retractions,
        *use,
        waits_for,
        may_mismatch(run, step) or None,
    )
    if case is None:
        is_plain = use is _NO_USE and waits_for is None and row[-1] is None
        return row[:_PLAIN_COLUMNS] if is_plain else (*row, None, None, None, None, None, None)
    need = awaited_by(run, step)
    awaits = None if need is None else need.kind
    return (*row, str(case.reason), case.opened_at, case.due_at, case.closed_at, case.claimed_by, awaits)


def _command_row(run: RunState, step: StepState) -> Row | None:
    """All but `free_at`."""
    command = step.command
    if command is None or command.worker is not None or run.importing:
        return None
    kind = command.kind
    if kind == CommandKind.PROBE and step.method is Method.EXTERNAL:
        kind = Method.EXTERNAL
    action = (step.intent.action, str(step.reversibility), str(step.method), step.site)
    return (run.id, step.number, command.id, run.agent.app, str(kind), *action)
