"""The calls as a program makes them."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from decimal import Decimal

import psycopg
import pytest
from psycopg.types.json import Jsonb

from rollback_ledger import Catalog, InvalidInput, Ledger, LedgerError, NotRolledBack
from rollback_ledger.connectors.postgres import PostgresActions, Result
from rollback_ledger.testing import drill, sweep
from tests.postgres.shop import CREDIT, SHOP
from tests.support.helpdesk import Cancelled, failing, outcome


def test_a_result_has_the_count_and_the_rows_and_the_step_has_only_counts(shop):
    with shop.ledger.run() as run:
        assert shop.sql.execute("update customers set credit = credit + %s where plan = %s", [10, "pro"]) == Result(2)
        gone = shop.sql.execute("delete from customers where id = %(id)s returning id, credit", {"id": 1})
        assert gone == Result(1, ["id", "credit"], [(1, Decimal(15))])
        assert shop.sql.execute("select id from customers where email like 't%' order by 1").rows == [(2,), (3,)]
    first, second, _ = shop.ledger.report(run.id).steps
    assert (first.action, first.reversibility) == ("postgres.execute", "stateful_external")
    assert (first.args["database"], first.args["params"]) == (shop.name, [10, "pro"])
    assert second.result == {
        "changed": {
            "public.customers": {"updated": 1, "deleted": 1},
            "public.orders": {"deleted": 2},
            "public.lines": {"deleted": 2},
        }
    }


def test_parameters_need_not_be_fit_for_the_ledger(db):
    db.create("create table t (a jsonb, b float8, c bytea, d text, e numeric)")
    values = (Jsonb({"a": 1}), float("nan"), memoryview(b"\0"), "x" * 1_000_000, 10**400)
    with failing(db.ledger) as run:
        db.sql.execute("insert into t values (%s, %s, %s, %s, %s)", values)
        assert db("select a, length(d), e = 1e400 from t") == [({"a": 1}, 1_000_000, True)]
    assert outcome(db.ledger, run) == ["reversed"]


def test_nothing_runs_outside_a_run(shop):
    with pytest.raises(LedgerError, match="outside a run"):
        shop.sql.execute(CREDIT)


def test_a_block_is_one_step_that_others_see_only_at_its_end(shop):
    before = shop.dump()
    with shop.ledger.run() as run, shop.sql.transaction() as tx:
        tx.execute(CREDIT)
        assert shop.sql.execute(f"{CREDIT} and id = 1 returning credit").rows == [(25,)]
        with pytest.raises(Cancelled), shop.sql.transaction() as inner:
            inner.execute("delete from customers")
            raise Cancelled
        with pytest.raises(psycopg.errors.UniqueViolation):
            tx.execute("insert into orders values (10, 1)")
        assert shop.dump() == before
    with pytest.raises(InvalidInput, match="block has ended"):
        tx.execute(CREDIT)
    (step,) = shop.ledger.report(run.id).steps
    assert (step.result["changed"], step.result["statements"][0]) == ({"public.customers": {"updated": 2}}, CREDIT)
    assert shop.roll_back(run.id) == ["reversed"]
    assert shop.dump() == before


@pytest.mark.parametrize("error", [Cancelled("no"), KeyboardInterrupt()])
def test_a_block_that_raises_commits_nothing_and_the_error_is_unchanged(shop, error):
    before = shop.dump()
    with pytest.raises(type(error)) as raised, shop.ledger.run() as run, shop.sql.transaction() as tx:
        tx.execute(CREDIT)
        raise error
    assert raised.value is error
    assert outcome(shop.ledger, run) == ["not_applied"]
    assert shop.dump() == before


def test_a_savepoint_of_the_run(shop):
    with shop.ledger.run() as run:
        shop.sql.execute(CREDIT)
        run.savepoint("credited")
        credited = shop.dump()
        shop.sql.execute("delete from customers")
        run.rollback_to("credited")
        assert shop.dump() == credited


def test_threads_of_one_run_can_write_the_same_rows(shop):
    before = shop.dump()
    with shop.ledger.run() as run, ThreadPoolExecutor(6) as threads:
        list(threads.map(run.bind(shop.sql.execute), ["update customers set credit = credit + 1 where id = 1"] * 18))
    assert shop("select credit from customers where id = 1") == [(23,)]
    assert shop.roll_back(run.id) == ["reversed"] * 18
    assert shop.dump() == before


def test_steps_that_committed_in_another_order_than_they_began(shop):
    before = shop.dump()
    with shop.ledger.run() as run, ThreadPoolExecutor(1) as thread, shop.sql.transaction() as tx:
        thread.submit(run.bind(shop.sql.execute), CREDIT).result()
        tx.execute(CREDIT)
    assert shop.roll_back(run.id) == ["reversed"] * 2
    assert shop.dump() == before


def test_a_rewind_does_not_undo_a_step_from_before_its_savepoint(shop):
    with shop.ledger.run() as run, ThreadPoolExecutor(1) as thread:
        in_the_run = copy_context()
        with shop.sql.transaction() as tx:
            thread.submit(in_the_run.run, run.savepoint, "between").result()
            thread.submit(in_the_run.run, shop.sql.execute, CREDIT).result()
            tx.execute(CREDIT)
        with pytest.raises(NotRolledBack, match=f"The newer step {run.id}:1"):
            run.rollback_to("between")
    assert shop("select credit from customers where id = 1") == [(25,)]


def test_two_databases_in_one_catalog(shop, tmp_path):
    other, catalog = shop.server.new_database(), Catalog("both")
    shop.server.execute(other, SHOP)
    first, second = PostgresActions(catalog, shop.dsn), PostgresActions(catalog, shop.server.dsn(other))
    second.install()
    before = shop.dump()
    with Ledger(catalog, f"sqlite:///{tmp_path}/both.db") as ledger:
        with failing(ledger) as run, first.transaction():
            first.execute(CREDIT)
            second.execute("delete from orders")
        assert outcome(ledger, run) == ["reversed"] * 2
        assert [step.action for step in ledger.report(run.id).steps] == ["postgres.transaction", "postgres_2.execute"]
        with ledger.run():
            assert second.execute("table orders").rowcount == 3
    assert shop.dump() == before


def test_a_statement_is_stopped_at_the_timeout(shop, tmp_path):
    catalog = Catalog("hasty")
    sql = PostgresActions(catalog, shop.dsn, timeout=0.5)
    with Ledger(catalog, f"sqlite:///{tmp_path}/hasty.db") as ledger, pytest.raises(psycopg.errors.QueryCanceled):
        shop.run("select pg_sleep(600)", sql=sql, ledger=ledger)


def test_every_log_carries_it(shop, url):
    with Ledger(shop.catalog, url) as ledger:
        shop.check_round_trip("delete from customers where id = 1", ledger=ledger)


def test_the_drill(shop):
    before = shop.dump()
    result = drill(shop.sql.execute, "delete from customers where credit < %s", [Decimal(6)])
    assert result.caveats == []
    assert "Without the action's result, a read still showed the effect." in result.passed
    assert shop.dump() == before


def test_the_sweep(shop):
    def flow(run):
        shop.sql.execute(CREDIT)
        with shop.sql.transaction() as tx:
            tx.execute("delete from customers where id = 1")

    reports = sweep(shop.catalog, flow, view=shop.dump)
    assert [report.status for report in reports.values()] == ["rolled_back"] * 7


def test_without_psycopg_the_import_names_the_extra():
    code = "import sys; sys.modules['psycopg'] = None; import rollback_ledger.connectors.postgres"
    assert (
        'pip install "psycopg[binary]"'
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
