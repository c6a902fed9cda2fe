"""`python -m benchmarks.postgres`: a large update beside its undo, and what capture costs others."""

import logging
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

import psycopg

from benchmarks.measuring import median_seconds
from benchmarks.speed import ratio
from rollback_ledger import Catalog, Ledger
from rollback_ledger.connectors.postgres import PostgresActions
from tests.support.postgres import running_server

ROWS = 100_000
ROUNDS = 3
SMALL_ROUNDS = 100

TABLE = """
DROP TABLE IF EXISTS {table};
CREATE TABLE {table} (id bigint PRIMARY KEY, email text UNIQUE, plan text, credit numeric, joined timestamptz);
INSERT INTO {table} SELECT n, 'user-' || n || '@example.com', 'pro', n % 100, now() FROM generate_series(1, {rows}) n
"""
UPDATE = "UPDATE {table} SET credit = credit + 10"
CHECKSUM = "SELECT md5(string_agg(captured::text, '' ORDER BY id)) FROM captured"

seconds: dict[str, list[float]] = defaultdict(list)


@contextmanager
def timed(name: str) -> Iterator[None]:
    began = perf_counter()
    yield
    seconds[name].append(perf_counter() - began)


def one_round(outside: psycopg.Connection, sql: PostgresActions, ledger: Ledger) -> None:
    """Each update gets a new table, so that none has to step over another's dead rows."""
    for table in ("plain", "others", "captured"):
        outside.execute(TABLE.format(table=table, rows=ROWS))
    sql.install(tables=["others", "captured"])
    outside.execute("VACUUM ANALYZE plain, others, captured")
    before = outside.execute(CHECKSUM).fetchall()
    for table in ("plain", "others"):
        with timed(table):
            outside.execute(UPDATE.format(table=table))
    with ledger.run() as run, timed("captured"):
        sql.execute(UPDATE.format(table="captured"))
    with timed("undo"):
        ledger.rollback(run.id)
        report = ledger.wait(run.id, 600)
    if report.status != "rolled_back" or outside.execute(CHECKSUM).fetchall() != before:
        raise SystemExit(f"The update was not undone. {report}")


def main() -> None:
    with running_server(fsync=True) as server, tempfile.TemporaryDirectory() as folder:
        dsn, actions = server.dsn(server.new_database()), Catalog("bench")
        sql = PostgresActions(actions, dsn)
        with psycopg.connect(dsn, autocommit=True) as outside, Ledger(actions, f"sqlite:///{folder}/log.db") as ledger:
            for _ in range(ROUNDS):
                one_round(outside, sql, ledger)
            one_row = f"{UPDATE} WHERE id = 1"
            small = median_seconds(lambda: outside.execute(one_row.format(table="plain")), SMALL_ROUNDS)
            with ledger.run():
                step = median_seconds(lambda: sql.execute(one_row.format(table="captured")), SMALL_ROUNDS)
    plain, others, captured, undo = (statistics.median(seconds[name]) for name in seconds)
    ratio(f"{ROWS:,} rows: the confirmed undo to the captured update", undo, captured, "s", "<= 5")
    ratio(f"{ROWS:,} rows: the confirmed undo to the plain update", undo, plain, "s", "<= 5")
    ratio(f"{ROWS:,} rows: the captured update to the plain one", captured, plain, "s", "none")
    ratio(f"{ROWS:,} rows: another user's update, with triggers to none", others, plain, "s", "about 1")
    ratio("One row: a recorded step to the plain update", step * 1000, small * 1000, "ms", "none")


if __name__ == "__main__":
    logging.basicConfig(level=logging.ERROR)
    main()
