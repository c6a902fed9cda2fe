"""A database with a ledger on it, and ways to look at both from outside."""

import psycopg

from rollback_ledger import Catalog
from rollback_ledger.connectors.postgres import PostgresActions
from tests.support.helpdesk import outcome
from tests.support.waiting import PATIENCE

SHOP = """
create table customers (
    id int primary key, email text not null unique, plan text, credit numeric not null default 0, password_hash text,
    referrer int references customers on delete set null on update cascade
);
create table orders (
    id int primary key, customer int not null references customers on delete cascade on update cascade, note text
);
create table lines (
    "order" int references orders on delete cascade on update cascade, place int, item text,
    primary key ("order", place)
);
insert into customers values
    (1, 'one@example.com', 'pro', 5, 'hash-of-one', null),
    (2, 'two@example.com', 'pro', 7.50, 'hash-of-two', 1),
    (3, 'three@example.com', 'free', 0, 'hash-of-three', 2);
insert into orders values (10, 1, 'first'), (11, 1, null), (12, 2, 'gift');
insert into lines values (10, 1, 'pen'), (10, 2, 'ink'), (12, 1, 'pad');
"""
CREDIT = "update customers set credit = credit + 10 where plan = 'pro'"


class Database:
    def __init__(self, server, name):
        self.server, self.name, self.dsn = server, name, server.dsn(name)
        self.outside = self.connect()
        self.catalog = Catalog("shop")
        self.sql = PostgresActions(self.catalog, self.dsn)
        self.ledger = None

    def connect(self, role="owner", autocommit=True):
        return psycopg.connect(self.server.dsn(self.name, role), autocommit=autocommit)

    def __call__(self, statement, params=None):
        """As someone who knows nothing of the ledger."""
        cursor = self.outside.execute(statement, params)
        return cursor.fetchall() if cursor.description is not None else None

    def as_admin(self, statement):
        self.server.execute(self.name, statement, "admin")

    def create(self, schema):
        self(schema)
        self.sql.install()

    def dump(self):
        """Every table's rows as the server sends them in binary, which is not how the connector keeps them."""
        tables = self(
            "select format('%I.%I', schemaname, tablename) from pg_tables where tableowner = 'owner' "
            "and schemaname <> 'rollback_ledger'"
        )
        query = "select record_send(row(every_row.*)) from only {} every_row"
        return {table: sorted(self(query.format(table))) for (table,) in tables}

    def run(self, *statements, sql=None, ledger=None):
        """A completed run, with a step for each statement. A list is a transaction block."""
        sql = sql or self.sql
        with (ledger or self.ledger).run() as run:
            for statement in statements:
                if isinstance(statement, list):
                    with sql.transaction() as tx:
                        for part in statement:
                            tx.execute(part)
                else:
                    sql.execute(statement)
        return run.id

    def roll_back(self, run_id, ledger=None):
        ledger = ledger or self.ledger
        ledger.rollback(run_id)
        return outcome(ledger, run_id)

    def check_round_trip(self, *statements, **where):
        before = self.dump()
        run_id = self.run(*statements, **where)
        assert self.dump() != before
        ledger = where.get("ledger", self.ledger)
        assert self.roll_back(run_id, ledger) == ["reversed"] * len(statements), ledger.report(run_id)
        assert self.dump() == before

    def conflict(self, run_id, ledger=None):
        """What the case says, of a run with one step whose undo must change nothing."""
        before = self.dump()
        assert self.roll_back(run_id, ledger) == ["needs_human/conflict"]
        assert self.dump() == before
        return (ledger or self.ledger).wait(run_id, PATIENCE).steps[0].detail

    def is_waiting_for_a_lock(self):
        return self("select count(*) from pg_locks where not granted") != [(0,)]
