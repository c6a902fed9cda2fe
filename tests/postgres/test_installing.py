from concurrent.futures import ThreadPoolExecutor

import pytest

from rollback_ledger import InvalidInput
from rollback_ledger.connectors.postgres import PostgresError, StatementRefused
from tests.postgres.shop import CREDIT, SHOP

TRIGGERS = "select oid from pg_trigger where not tgisinternal order by 1"


def test_before_install_a_statement_says_so(db):
    db(SHOP)
    with pytest.raises(PostgresError, match=r"Call `install\(\)` first"):
        db.run(CREDIT)


def test_installing_again_keeps_what_is_there_and_mends_the_rest(shop):
    run_id, triggers = shop.run(CREDIT), shop(TRIGGERS)
    with shop.connect(autocommit=False) as busy:
        busy.execute(CREDIT)
        assert shop.sql.install() == ["public.customers", "public.lines", "public.orders"]
        busy.rollback()
    assert shop(TRIGGERS) == triggers
    shop("create table late (id int); alter table lines disable trigger user")
    with pytest.raises(StatementRefused, match=r"public\.lines, which has no capture"):
        shop.run("delete from lines")
    shop.sql.install()
    shop.check_round_trip("delete from lines", "insert into late values (1)")
    assert shop.roll_back(run_id) == ["reversed"]


def test_several_processes_can_install_at_once(db):
    db(SHOP)
    with ThreadPoolExecutor(4) as threads:
        assert [len(tables) for tables in threads.map(lambda _: db.sql.install(), range(4))] == [3] * 4
    assert len(db(TRIGGERS)) == 3


def test_chosen_schemas_and_tables(db):
    db('create schema "A b"; create table "A b".t (id int); create table "Big" (id int); create table other (id int)')
    db.as_admin("create table theirs (id int)")
    assert db.sql.install(schemas=["A b"], tables='"Big"') == ['"A b".t', 'public."Big"']
    with pytest.raises(StatementRefused, match="has no capture"):
        db.run("insert into other values (1)")
    for choice, words in [
        ({"schemas": ["nope"]}, "no schema 'nope'"),
        ({"tables": ["Big"]}, "no table 'Big'"),
        ({"tables": ["a b; drop"]}, "no table"),
        ({"tables": ["theirs"]}, "not a table that owner owns"),
    ]:
        with pytest.raises(InvalidInput, match=words):
            db.sql.install(**choice)
    assert "public.theirs" not in db.sql.install()


def test_uninstalling_leaves_nothing_and_can_be_repeated(shop):
    shop.run(CREDIT)
    before = shop.dump()
    shop.sql.uninstall()
    shop.sql.uninstall()
    assert (shop(TRIGGERS), shop("select to_regnamespace('rollback_ledger')")) == ([], [(None,)])
    assert shop.dump() == before


def test_uninstalling_spares_a_table_of_the_users_in_the_schema(shop):
    shop("create table rollback_ledger.mine as select 1")
    shop.sql.uninstall()
    assert (shop(TRIGGERS), shop("table rollback_ledger.mine")) == ([], [(1,)])


def test_a_newer_format_is_refused(shop):
    shop("update rollback_ledger.installation set version = 2")
    for call in (shop.sql.install, shop.sql.uninstall, shop.sql.prune, lambda: shop.run(CREDIT)):
        with pytest.raises(PostgresError, match="newer release"):
            call()


def test_it_works_beside_a_publication_of_all_tables(shop):
    shop.as_admin("create publication everything for all tables")
    try:
        shop.check_round_trip(CREDIT)
        assert shop.sql.prune(0) == 1
    finally:
        shop.as_admin("drop publication everything")
