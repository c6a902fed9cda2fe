"""What could not be undone is refused with its cause, changes nothing, and leaves no case."""

import psycopg
import pytest

from rollback_ledger import Catalog, InvalidInput, Ledger
from rollback_ledger.connectors.postgres import PostgresActions, StatementRefused
from tests.postgres.shop import CREDIT
from tests.support.helpdesk import failing, outcome

TRAPS = """
create table late (id int);
create table late_child (customer int references customers on delete cascade);
create sequence tickets;
create function run(text) returns void language plpgsql as 'begin execute $1; end';
create function write_late() returns void language sql as 'insert into late values (1)';
create function renumber() returns bigint language sql return setval('tickets', 500);
create function outer_call() returns void language plpgsql as 'begin perform renumber(); end';
create function announce() returns void language plpgsql as 'begin if true then notify shop; end if; end';
create view renumbering as select renumber();
"""
REFUSED = {
    "": "it is empty",
    "-- nothing": "it is empty",
    "create table t (id int)": "'CREATE' starts no statement that can be undone",
    "/* a /* nested */ select */ DROP table lines": "'DROP' starts no",
    "grant all on lines to clerk": "'GRANT' starts no",
    "select * into t from lines": "SELECT INTO makes a table",
    "with x as (select 1) select * into t from x": "DDL",
    "explain analyze create table t as select 1": "DDL",
    "select run('alter table lines add extra int')": "DDL",
    "do $$ begin alter table lines disable trigger user; delete from lines; end $$": "DDL",
    "truncate lines": "TRUNCATE cannot be undone",
    "select run('truncate lines')": "TRUNCATE",
    "insert into late values (1)": "public.late, which has no capture",
    "select write_late()": "public.late, which has no capture",
    "delete from customers": "public.late_child, which has no capture",
    "do language plperl $$ 1 $$": "only in PL/pgSQL",
    "commit": "COMMIT is not allowed",
    "rollback": "ROLLBACK is not allowed",
    "prepare transaction 'x'": "'PREPARE' starts no",
    f"{CREDIT}; commit; delete from lines": "several statements",
    f"{CREDIT} --\r; commit": "several statements",
    "select setval('tickets', 500)": "setval()",
    "select pg_catalog.\"setval\" /* */ ('tickets', 500)": "setval()",
    "select outer_call()": "setval(), through outer_call",
    "select * from renumbering": "setval(), through renumbering",
    "do $$ begin execute 'select setval(''tickets'', 500)'; end $$": "setval()",
    "select run('select setval(''tickets'', 500)')": "setval()",
    "notify shop": "'NOTIFY' starts no",
    "select pg_notify('shop', 'x')": "pg_notify()",
    "select announce()": "NOTIFY, through announce",
    "select lo_from_bytea(0, 'x')": "lo_from_bytea()",
    "select run('select lo_' || 'create(0)')": "large object",
    "copy lines to program 'true'": "'COPY' starts no",
    "do $$ begin copy lines to program 'true'; end $$": "it uses COPY",
    "delete from rollback_ledger.changes": "the schema rollback_ledger",
    "select run('update rollback_ledger.steps set pruned = true')": "it writes to rollback_ledger.steps",
}


def is_untouched(shop, before):
    others = "select last_value, (select count(*) from pg_largeobject_metadata), to_regclass('t') from tickets"
    return shop.dump() == before and shop(others) == [(1, 0, None)]


def test_each_is_refused_alone(shop):
    shop(TRAPS)
    before = shop.dump()
    with failing(shop.ledger) as run:
        for statement, words in REFUSED.items():
            with pytest.raises(StatementRefused) as refusal:
                shop.sql.execute(statement)
            assert words in str(refusal.value), statement
        with pytest.raises(StatementRefused, match="setval"):
            shop.sql.execute("select run(%s)", ["select setval('tickets', 500)"])
    assert set(outcome(shop.ledger, run)) == {"not_applied"}
    assert is_untouched(shop, before)


def test_each_is_refused_in_a_block_that_then_goes_on(shop):
    shop(TRAPS)
    before = shop.dump()
    with shop.ledger.run() as run, shop.sql.transaction() as tx:
        tx.execute(CREDIT)
        for statement, words in REFUSED.items():
            with pytest.raises(StatementRefused) as refusal:
                tx.execute(statement)
            assert words in str(refusal.value), statement
        tx.execute("delete from lines")
    assert shop("select count(*) from lines") == [(0,)]
    assert shop.roll_back(run.id) == ["reversed"]
    assert is_untouched(shop, before)


@pytest.mark.parametrize(
    "statement",
    [
        "update orders set note = 'a; commit; setval(1) notify x' ;; -- done; really",
        r"update orders set note = e'it\'s; fine' || $a$; $$ $a$ || '100%'",
        "\ufeffUPDATE orders\r\nSET note = md5(random()::text || clock_timestamp() || gen_random_uuid());\r\n",
        'with "a;b" as (select 1 as copy, 2 as notify) update orders set note = (select copy from "a;b")',
        psycopg.sql.SQL("update {} set note = {}").format(psycopg.sql.Identifier("orders"), "it's"),
    ],
)
def test_text_that_only_looks_like_those_is_run(shop, statement):
    shop.check_round_trip(statement)


def test_the_server_stops_what_the_reading_of_the_text_misses(shop):
    before = shop.dump()
    smuggled = r"select '\''; delete from lines; commit; --'"
    with pytest.raises(psycopg.errors.SyntaxError, match="multiple commands"):
        shop.run(["set local standard_conforming_strings = off", smuggled])
    with pytest.raises(psycopg.errors.InvalidTransactionTermination):
        shop.run("do $$ begin delete from lines; commit; end $$")
    assert shop.dump() == before


@pytest.mark.parametrize(
    "switch",
    [
        "set \"rollback_ledger.capturing\" = ''",
        "reset all",
        "select set_config('rollback_ledger.capturing', null, true)",
        "set session_replication_role = replica",
        "set search_path = pg_temp, public",
    ],
)
def test_no_setting_switches_capture_off(shop, tmp_path, switch):
    catalog = Catalog("admin")
    sql = PostgresActions(catalog, shop.server.dsn(shop.name, "admin"))
    with Ledger(catalog, f"sqlite:///{tmp_path}/admin.db") as ledger:
        shop.check_round_trip([switch, CREDIT], sql=sql, ledger=ledger)
        with pytest.raises(StatementRefused, match="track_counts is off"):
            shop.run(["set track_counts = off", CREDIT], sql=sql, ledger=ledger)


def test_a_setting_ends_with_its_step(shop):
    with shop.ledger.run():
        with pytest.raises(StatementRefused, match="would end with its own step"):
            shop.sql.execute("set search_path = nowhere")
        shop.sql.execute("update public.orders set note = set_config('search_path', 'nowhere', false)")
        assert shop.sql.execute(CREDIT).rowcount == 2


def test_a_foreign_table(shop):
    address = f"host '127.0.0.1', port '{shop.server.port}', dbname '{shop.name}'"
    shop.as_admin(f"""
        create extension postgres_fdw; create server here foreign data wrapper postgres_fdw options ({address});
        create user mapping for owner server here options (user 'owner', password '{shop.outside.info.password}');
        create foreign table far (id int) server here options (table_name 'near'); grant all on far to owner""")
    shop("create table near (id int)")
    with pytest.raises(StatementRefused, match=r"the foreign table public\.far"):
        shop.run("insert into far values (1)")
    assert shop("table near") == []


def test_a_statement_that_fails_raises_psycopgs_error_and_leaves_no_case(shop):
    shop.create("create table t (customer int references customers deferrable initially deferred)")
    with failing(shop.ledger) as run:
        with pytest.raises(psycopg.errors.UniqueViolation):
            shop.sql.execute("update customers set email = 'same'")
        with pytest.raises(psycopg.errors.ForeignKeyViolation):
            shop.sql.execute("insert into t values (99)")
        with pytest.raises(psycopg.ProgrammingError, match="2 parameters"):
            shop.sql.execute("select %s", [1, 2])
        with pytest.raises(InvalidInput, match="NUL"):
            shop.sql.execute("delete from lines\0 where false")
        with pytest.raises(InvalidInput, match="not bytes"):
            shop.sql.execute(b"select 1")
    assert outcome(shop.ledger, run) == ["not_applied"] * 3
    assert shop.ledger.report(run.id).status == "rolled_back"
