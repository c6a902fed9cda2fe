"""A commit whose answer never came, over a connection that is really cut, or from an agent that is really killed."""

import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

from rollback_ledger import Catalog, Ledger, RunLost
from rollback_ledger.connectors.postgres import PostgresActions, PostgresError, StatementRefused, markers
from tests.postgres.proxy import CuttingProxy
from tests.postgres.shop import CREDIT
from tests.support.helpdesk import failing, outcome
from tests.support.waiting import PATIENCE, until


@pytest.fixture
def cut(shop, sqlite_url):
    """Gives the proxy, and an agent behind it. The shop's own worker reaches the server directly."""

    @contextmanager
    def through_a_proxy(**how):
        with CuttingProxy(shop.server.port, **how) as proxy:
            catalog = Catalog("shop")
            sql = PostgresActions(catalog, shop.server.dsn(shop.name, port=proxy.port))
            with Ledger(catalog, sqlite_url, worker=False, drain=0) as ledger:
                yield proxy, sql, ledger

    return through_a_proxy


def test_a_commit_that_went_through_returns_as_usual(shop, cut):
    with cut(passes_commit=True) as (proxy, sql, ledger):
        before = shop.dump()
        with ledger.run() as run:
            assert sql.execute(CREDIT).rowcount == 2
        assert proxy.has_cut.is_set()
    assert shop("select credit from customers where id = 1") == [(15,)]
    assert shop.roll_back(run.id) == ["reversed"]
    assert shop.dump() == before


@pytest.mark.parametrize("leaves_open", [False, True], ids=["the server notices", "the server waits on"])
def test_a_commit_that_never_arrived_is_not_applied(shop, cut, leaves_open):
    before = shop.dump()
    with cut(passes_commit=False, leaves_open=leaves_open) as (_, sql, ledger):
        with failing(ledger) as run, pytest.raises(psycopg.OperationalError):
            sql.execute(CREDIT)
        assert outcome(shop.ledger, run) == ["not_applied"]
        assert len(shop("select from customers for update nowait")) == 3
    assert shop.dump() == before


@pytest.mark.parametrize("passes_commit", [True, False])
def test_a_worker_settles_what_the_agent_could_not(shop, cut, passes_commit):
    before = shop.dump()
    with cut(passes_commit=passes_commit, stays_down=True) as (_, sql, ledger), ledger.run() as run:
        with pytest.raises(PostgresError, match="It is not known whether step"):
            sql.execute(CREDIT)
        until(lambda: (shop.dump() != before) == passes_commit)
    assert [step.status for step in shop.ledger.report(run.id).steps] == ["in_doubt"]
    assert shop.roll_back(run.id) == ["reversed"]
    assert shop.dump() == before


def test_a_commit_that_arrives_during_the_rollback_is_undone(shop, cut):
    before = shop.dump()
    with cut(passes_commit=False, leaves_open=True, stays_down=True) as (proxy, sql, ledger):
        with failing(ledger) as run, pytest.raises(PostgresError):
            sql.execute(CREDIT)
        until(lambda: shop.is_waiting_for_a_lock() or shop.ledger.report(run.id).status == "rolled_back")
        proxy.deliver_the_commit()
        assert outcome(shop.ledger, run) == ["reversed"]
    assert shop.dump() == before


@pytest.mark.parametrize(("loss", "words"), [("prune", "pruned"), ("reinstall", "installed again")])
def test_a_step_in_doubt_whose_images_are_gone_is_a_case(shop, cut, loss, words):
    with cut(passes_commit=True, stays_down=True) as (_, sql, ledger), ledger.run() as run:
        with pytest.raises(PostgresError):
            sql.execute(CREDIT)
        until(lambda: shop("select from rollback_ledger.steps"))
    if loss == "prune":
        shop.sql.prune(0)
    else:
        shop.sql.uninstall()
        shop.sql.install()
    assert words in shop.conflict(run.id)


def test_a_writer_that_wakes_after_its_rollback_is_fenced(shop, monkeypatch):
    begin, before = markers.begin, shop.dump()

    def begin_late(connection, step, part):
        with shop.connect() as worker:
            assert not markers.settle(worker, step)
        begin(connection, step, part)

    monkeypatch.setattr(markers, "begin", begin_late)
    with pytest.raises(StatementRefused, match="has already been rolled back"):
        shop.run(CREDIT)
    assert shop.dump() == before


@pytest.mark.parametrize("moment", ["before", "after"])
def test_an_agent_that_is_killed_at_its_commit_is_undone_by_another_process(shop, spawn, sqlite_url, moment):
    before = shop.dump()
    agent = spawn(sys.executable, Path(__file__).with_name("agent.py"), shop.dsn, sqlite_url, moment)
    assert agent.wait(PATIENCE) == -signal.SIGKILL
    assert outcome(shop.ledger, "killed") == ["reversed"]
    assert shop.dump() == before
    assert shop("select number is not null from rollback_ledger.steps") == [(moment == "after",)]


def end_other_connections(shop):
    shop("""select pg_terminate_backend(pid, 60000) from pg_stat_activity
        where application_name = 'rollback-ledger' and datname = current_database() and usename = user""")


def test_lost_connections_are_opened_again(shop):
    before, first = shop.dump(), shop.run(CREDIT)
    end_other_connections(shop)
    shop.check_round_trip("delete from orders")
    end_other_connections(shop)
    assert shop.roll_back(first) == ["reversed"]
    assert shop.dump() == before


def test_a_block_that_lost_its_connection_cannot_go_on_or_commit(shop):
    before = shop.dump()
    with failing(shop.ledger) as run, pytest.raises(psycopg.OperationalError), shop.sql.transaction() as tx:
        tx.execute(CREDIT)
        end_other_connections(shop)
        for _ in range(2):
            with pytest.raises(psycopg.OperationalError):
                tx.execute("delete from orders")
    assert outcome(shop.ledger, run) == ["not_applied"]
    assert shop.dump() == before


def test_a_block_that_commits_after_its_run_has_failed_is_undone(shop):
    before = shop.dump()
    with pytest.raises(RunLost), shop.ledger.run() as run, shop.sql.transaction() as tx:
        tx.execute(CREDIT)
        shop.ledger.rollback(run.id)
    assert outcome(shop.ledger, run) == ["reversed"]
    assert shop.dump() == before
