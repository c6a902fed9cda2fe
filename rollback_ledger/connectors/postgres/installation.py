"""The connector's own schema in the user's database, and the triggers that fill it."""

from collections.abc import Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import NamedTuple

import psycopg

from rollback_ledger.connectors.postgres.connections import Connection, one_row, set_locally
from rollback_ledger.connectors.postgres.errors import PostgresError, cause_of
from rollback_schemas.errors import InvalidInput

VERSION = 1

TEXT_FORMS = {
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "postgres",
    "TimeZone": "UTC",
    "array_nulls": "on",
    "bytea_output": "hex",
    "extra_float_digits": "3",
    "lc_monetary": "C",
    "quote_all_identifiers": "off",
    "xmloption": "content",
}
"""A row is kept as its text, which is exact only if it is written and read under the same settings."""

GATE = "rollback_ledger.capturing"
"""Other sessions never set this, so for them no trigger function is called. Once it has been set it can be emptied,
but never be null again, so no statement can switch capture off."""

IS_OURS = "tgfoid = to_regproc('rollback_ledger.capture')"
IS_CAPTURED = """(
    SELECT count(*) = 1 AND bool_and(
        tgenabled = 'A' OR (tgenabled = 'O' AND current_setting('session_replication_role') <> 'replica'))
    FROM pg_trigger WHERE tgrelid = class.oid AND tgfoid = (
        SELECT routine.oid FROM pg_proc routine JOIN pg_namespace home ON home.oid = pronamespace
        WHERE proname = 'capture' AND home.nspname = 'rollback_ledger'))"""
FULL_NAME = "format('%%s.%%I', class.relnamespace::regnamespace, class.relname)"
"""These two speak of a row of pg_class that is called `class`."""

_OBJECTS = f"""
CREATE SCHEMA IF NOT EXISTS rollback_ledger;
CREATE TABLE rollback_ledger.installation (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), version integer NOT NULL);
INSERT INTO rollback_ledger.installation (version) VALUES ({VERSION});

-- Puts commits and undos in order. Each draws its number while it holds the locks on its rows.
CREATE SEQUENCE rollback_ledger.clock;

CREATE TABLE rollback_ledger.steps (
    idempotency_key text PRIMARY KEY,
    step_id text NOT NULL,
    part text,
    writer xid8,
    number bigint UNIQUE,
    undone bigint,
    committed_at timestamptz,
    tables jsonb,
    pruned boolean NOT NULL DEFAULT false
);
CREATE INDEX ON rollback_ledger.steps (writer) WHERE number IS NULL;

-- Every write of a step that is under way. They are taken out again before it commits.
CREATE UNLOGGED TABLE rollback_ledger.writes (
    writer xid8 NOT NULL, relation oid NOT NULL, before text COLLATE "C", after text COLLATE "C"
);
CREATE INDEX ON rollback_ledger.writes (writer, relation);

CREATE TABLE rollback_ledger.changes (
    step bigint NOT NULL,
    relation oid NOT NULL,
    row_key bigint NOT NULL,
    before text COLLATE "C",
    after text COLLATE "C",
    copies_before bigint,
    copies_after bigint
);
CREATE INDEX ON rollback_ledger.changes (step, relation);
CREATE INDEX ON rollback_ledger.changes (row_key);
-- Otherwise a publication of all tables would forbid pruning.
ALTER TABLE rollback_ledger.changes REPLICA IDENTITY FULL;

CREATE FUNCTION rollback_ledger.capture() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off
{" ".join(f"SET {name} = '{value}'" for name, value in TEXT_FORMS.items())}
AS $$
BEGIN
    INSERT INTO rollback_ledger.writes SELECT writer, TG_RELID, OLD::text, NEW::text
    FROM rollback_ledger.steps WHERE writer = pg_current_xact_id() AND number IS NULL;
    RETURN NULL;
END
$$;
"""
_TABLES = f"""
SELECT class.oid, {FULL_NAME}, pg_has_role(relowner, 'USAGE')
FROM pg_class class JOIN pg_namespace space ON space.oid = relnamespace
WHERE relkind IN ('r', 'p') AND NOT relispartition AND nspname !~ '^(pg_|information_schema$|rollback_ledger$)'
    AND (%(all)s OR nspname = ANY(%(schemas)s) OR class.oid = ANY(%(tables)s::oid[]))
ORDER BY 2
"""
_FAMILY = "(SELECT %(table)s::oid UNION SELECT relid::oid FROM pg_partition_tree(%(table)s::oid))"
_ONE_AT_A_TIME = "SELECT pg_advisory_xact_lock(hashtext('rollback_ledger'))"
_LOCK_WAIT = {"lock_timeout": "5s"}


class Identity(NamedTuple):
    database: str
    installation: str
    """Differs after a new `install()`, in another database, and in one that was restored from a dump of this one."""


def identity(connection: Connection) -> Identity:
    query = """
        SELECT version, current_database(), concat_ws(' ', id, system_identifier, pg_database.oid)
        FROM rollback_ledger.installation, pg_control_system(), pg_database WHERE datname = current_database()"""
    where = f"the database {connection.info.dbname}"
    try:
        version, database, marks = one_row(connection, query)
    except psycopg.errors.UndefinedTable:
        raise PostgresError(f"Capture is not installed in {where}. Call `install()` first.") from None
    except psycopg.errors.InsufficientPrivilege as error:
        raise PostgresError(
            f"The role {connection.info.user} cannot use capture in {where}: {cause_of(error)}. "
            "Grant it the schema rollback_ledger, with its tables and its sequence."
        ) from None
    if version > VERSION:
        raise PostgresError(
            f"Capture in {where} was installed by a newer release (format {version}; this one reads {VERSION}). "
            "Upgrade rollback-ledger."
        )
    return Identity(database, blake2b(marks.encode(), digest_size=8).hexdigest())


def install(connection: Connection, schemas: Sequence[str], tables: Sequence[str]) -> list[str]:
    chosen = _chosen_tables(connection, schemas, tables)
    with connection.transaction():
        connection.execute(_ONE_AT_A_TIME)
        if _is_installed(connection):
            identity(connection)
        else:
            connection.execute(_OBJECTS)
    for oid, name in chosen.items():
        try:
            with connection.transaction():  # One for each table, so that none stays locked while we wait for another.
                connection.execute(_ONE_AT_A_TIME)
                set_locally(connection, _LOCK_WAIT)
                _capture(connection, oid, name)
        except psycopg.errors.LockNotAvailable:
            raise PostgresError(f"Another transaction is holding {name}. Call `install()` again later.") from None
    return list(chosen.values())


def uninstall(connection: Connection) -> None:
    try:
        with connection.transaction():
            connection.execute(_ONE_AT_A_TIME)
            if not _is_installed(connection):
                return
            identity(connection)
            set_locally(connection, _LOCK_WAIT)
            connection.execute("""
                DROP FUNCTION rollback_ledger.capture CASCADE;
                DROP TABLE rollback_ledger.installation, rollback_ledger.steps, rollback_ledger.writes,
                    rollback_ledger.changes;
                DROP SEQUENCE rollback_ledger.clock""")
            with suppress(psycopg.errors.DependentObjectsStillExist), connection.transaction():
                connection.execute("DROP SCHEMA rollback_ledger")
    except psycopg.errors.LockNotAvailable:
        raise PostgresError("Another transaction is using a captured table. Call `uninstall()` again later.") from None


def _is_installed(connection: Connection) -> bool:
    query = "SELECT FROM pg_tables WHERE schemaname = 'rollback_ledger' AND tablename = 'installation'"
    return connection.execute(query).rowcount > 0


def _chosen_tables(connection: Connection, schemas: Sequence[str], tables: Sequence[str]) -> dict[int, str]:
    for schema in schemas:
        if not connection.execute("SELECT FROM pg_namespace WHERE nspname = %s", [schema]).rowcount:
            raise InvalidInput(f"There is no schema {schema!r}.")
    named = {_root_of(connection, table): table for table in tables}
    choice = {"all": not (schemas or tables), "schemas": list(schemas), "tables": list(named)}
    owned = {oid: name for oid, name, is_owned in connection.execute(_TABLES, choice) if is_owned}
    for oid in named.keys() - owned.keys():
        raise InvalidInput(f"{named[oid]} cannot be captured: it is not a table that {connection.info.user} owns.")
    return owned


def _root_of(connection: Connection, table: str) -> int:
    query = "SELECT coalesce(pg_partition_root(found), found)::oid FROM to_regclass(%s) AS found"
    try:
        (oid,) = one_row(connection, query, [table])
    except psycopg.ProgrammingError:
        oid = None
    if oid is None:
        raise InvalidInput(f"There is no table {table!r}. Write its name as in SQL, with any quotes that it needs.")
    return int(oid)


def _capture(connection: Connection, oid: int, name: str) -> None:
    """A partitioned table hands its trigger on to every partition, also to later ones."""
    lacking = f"SELECT FROM pg_class class WHERE oid IN {_FAMILY} AND NOT {IS_CAPTURED}"
    if not connection.execute(lacking, {"table": oid}).rowcount:
        return
    stale = f"""
        SELECT format('DROP TRIGGER %%I ON %%s', tgname, tgrelid::regclass) FROM pg_trigger
        WHERE {IS_OURS} AND tgparentid = 0 AND tgrelid IN {_FAMILY}"""
    for (drop,) in connection.execute(stale, {"table": oid}).fetchall():
        connection.execute(drop)
    # With the same name on every table, none could be attached to another as a partition.
    connection.execute(f"""
        CREATE TRIGGER rollback_ledger_{oid} AFTER INSERT OR UPDATE OR DELETE ON {name} FOR EACH ROW
        WHEN (current_setting('{GATE}', true) IS NOT NULL) EXECUTE FUNCTION rollback_ledger.capture();
        ALTER TABLE {name} ENABLE ALWAYS TRIGGER rollback_ledger_{oid}""")
