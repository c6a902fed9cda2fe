"""Changes real rows in PostgreSQL, fails, and gets them back.

    python examples/undo_sql.py postgresql://user@localhost/scratch

It makes the schema `undo_sql_example` and drops it again. Capture's own schema, `rollback_ledger`, stays.
The ledger goes in `.rollback-ledger` under the current folder, or where ROLLBACK_LEDGER_URL says.
"""

import argparse
import sys

import psycopg

from rollback_ledger import Catalog, Ledger, LedgerError, RunStatus
from rollback_ledger.connectors.postgres import PostgresActions

SHOP = """
CREATE SCHEMA undo_sql_example
    CREATE TABLE customers (id integer PRIMARY KEY, plan text, credit numeric)
    CREATE TABLE orders (id integer PRIMARY KEY, customer integer REFERENCES customers ON DELETE CASCADE);
INSERT INTO undo_sql_example.customers VALUES (1, 'pro', 5), (2, 'free', 0);
INSERT INTO undo_sql_example.orders VALUES (10, 1), (11, 2), (12, 2);
"""


def run_promotion(sql: PostgresActions) -> None:
    """A careless agent. Its delete also takes two orders with it."""
    sql.execute("update undo_sql_example.customers set credit = credit + %s where plan = %s", [10, "pro"])
    with sql.transaction() as tx:
        tx.execute("delete from undo_sql_example.customers where credit = 0")
        tx.execute("insert into undo_sql_example.orders values (13, 1)")


def show(heading: str, connection: psycopg.Connection) -> None:
    print(f"{heading}:")
    for table in ("customers", "orders"):
        rows = connection.execute(f"SELECT {table}::text FROM undo_sql_example.{table} ORDER BY id")
        print(f"  {table}: {' '.join(text for (text,) in rows)}")


def demonstrate(actions: Catalog, sql: PostgresActions, connection: psycopg.Connection) -> int:
    sql.install(schemas=["undo_sql_example"])
    show("Before", connection)
    with Ledger(actions) as ledger:
        try:
            with ledger.run() as run:
                run_promotion(sql)
                show("Changed", connection)
                raise RuntimeError("the promotion was called off")
        except RuntimeError:
            report = ledger.wait(run.id, timeout=600)
    show("After", connection)
    print(f"\n{report}")
    return 0 if report.status is RunStatus.ROLLED_BACK else 1


def main() -> int:
    parser = argparse.ArgumentParser(description="Change real rows in PostgreSQL, fail, and get them back.")
    parser.add_argument("dsn", help="a database in which you may create schemas")
    dsn, actions = parser.parse_args().dsn, Catalog("promotion")
    try:
        sql = PostgresActions(actions, dsn)
        with psycopg.connect(dsn, autocommit=True) as connection:
            connection.execute(SHOP)
            try:
                return demonstrate(actions, sql, connection)
            finally:
                connection.execute("DROP SCHEMA undo_sql_example CASCADE")
    except (psycopg.Error, LedgerError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    sys.exit(main())
