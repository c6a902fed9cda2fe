"""Every kind of write, on every kind of table, comes back exactly. The role is an owner, and no superuser."""

import pytest

from rollback_ledger import Catalog, Ledger
from rollback_ledger.connectors.postgres import PostgresActions
from tests.postgres.shop import CREDIT

STATEMENTS = {
    "insert": "insert into customers (id, email) values (4, 'four@example.com'), (5, 'five@example.com')",
    "update": CREDIT,
    "delete with cascades and set null": "delete from customers where id = 1",
    "delete all": "delete from customers",
    "a key that cascades": "update customers set id = id + 100",
    "a key that is part of another": "update orders set id = 20 where id = 10",
    "upsert": """insert into customers (id, email) values (1, 'new@example.com'), (9, 'nine@example.com')
        on conflict (id) do update set email = excluded.email""",
    "merge": """merge into customers using (values (1), (2), (8)) given (id) on customers.id = given.id
        when matched and given.id = 1 then delete when matched then update set plan = 'gold'
        when not matched then insert (id, email) values (given.id, 'eight@example.com')""",
    "writing CTEs": """with new as (insert into customers (id, email) values (7, 'seven@example.com') returning id),
        moved as (update orders set customer = (select id from new) where id = 12) delete from lines where place = 2""",
    "rows that refer to each other": "insert into customers values (5, 'a', '', 0, '', 6), (6, 'b', '', 0, '', 5)",
    "only the scale of a number": "update customers set credit = 7.500 where id = 2",
    "a DO block": "do $$ begin delete from orders where id = 10; update orders set note = 'x'; end $$",
    "explain analyze": "explain analyze delete from orders",
    "one row many times": [CREDIT, CREDIT, "delete from customers where id = 2", CREDIT],
    "the same key again": ["delete from customers where id = 1", "insert into customers values (1, 'other')"],
    "the same unique value again": [
        "delete from customers where id = 1",
        "insert into customers values (4, 'one@example.com')",
    ],
    "swapped unique values": [
        "update customers set email = 'spare' where id = 1",
        "update customers set email = 'one@example.com' where id = 2",
        "update customers set email = 'two@example.com' where id = 1",
    ],
    "swapped keys": [f"update customers set id = {new} where id = {old}" for old, new in [(1, 9), (2, 1), (9, 2)]],
}


@pytest.mark.parametrize("statement", STATEMENTS.values(), ids=STATEMENTS)
def test_a_statement_is_undone(shop, statement):
    shop.check_round_trip(statement)


def test_steps_on_the_same_rows_are_undone_newest_first(shop):
    shop.check_round_trip(
        "insert into customers (id, email, plan) values (4, 'four', 'pro')",
        CREDIT,
        "insert into orders values (13, 4)",
        "delete from customers where id in (1, 4)",
    )


def test_functions_and_procedures_that_write(shop):
    shop("""
        create function close_account(int) returns void language plpgsql as $$ begin
            begin update customers set credit = 99; raise 'no'; exception when others then null; end;
            delete from customers where id = $1;
        end $$;
        create procedure forgive() language sql begin atomic update customers set credit = 0; end""")
    shop.check_round_trip("select close_account(1)", "call forgive()")


SCHEMAS = {
    "identity and generated columns": (
        """create table t (id int generated always as identity primary key, n int, twice int generated always as (n * 2)
            stored, ticket int generated always as identity); insert into t (n) values (1), (2), (3)""",
        [
            "update t set n = n + 1",
            "delete from t where id = 1",
            "insert into t (n) values (9)",
            "update t set ticket = default where id = 2",
            "update t set id = default where id = 3",
        ],
    ),
    "partitions, with their columns in another order": (
        """create table t (id int, region text, n int, primary key (id, region)) partition by list (region);
        create table east partition of t for values in ('east');
        create table west (n int, region text not null, id int not null);
        alter table t attach partition west for values in ('west');
        create table kids (id int, region text, foreign key (id, region) references t
            on update cascade on delete cascade);
        insert into t values (1, 'east', 10), (2, 'west', 20); insert into kids values (1, 'east'), (2, 'west')""",
        ["update t set region = 'west' where id = 1", "update west set n = 0", "delete from t"],
    ),
    "inheritance": (
        """create table t (id int primary key, n int); create table heir (extra text) inherits (t);
        insert into t values (1, 1); insert into heir values (1, 2, 'x'), (2, 3, 'y')""",
        ["update t set n = n + 1", "delete from only t", "delete from t"],
    ),
    "odd names": (
        '''create schema "My ""Schema"""; create table "My ""Schema"""."50% {off}; --" (
            "Key %s" int primary key, live text, change text, image text, "select" text, "ünï.cöde" text unique,
            before text, now text, text text, place text);
        insert into "My ""Schema"""."50% {off}; --" values (1, 'a', 'b', 'c', 'd', 'e'),
            (2, 'f', 'g', 'h', 'i', 'j')''',
        [
            '''update "My ""Schema"""."50% {off}; --" set live = 'z', "Key %s" = 3 where "Key %s" = 1''',
            [
                f'''update "My ""Schema"""."50% {{off}}; --" set "ünï.cöde" = '{new}' where "ünï.cöde" = '{old}' '''
                for old, new in ["ex", "je", "xj"]
            ],
            'delete from "My ""Schema"""."50% {off}; --"',
        ],
    ),
    "no key, and equal rows": (
        """create table t (n int, doc json);
        insert into t values (1, '{}'), (1, '{}'), (1, '{}'), (2, null), (null, null)""",
        [
            "insert into t values (1, '{}'), (1, '{}')",
            "delete from t where ctid in (select ctid from t where n = 1 limit 2)",
            "update t set n = 1, doc = '{}' where n = 2",
            "delete from t",
        ],
    ),
    "a unique column for a key, with an extension's equality": (
        """create extension citext; create table t (name citext not null unique, n int);
        create table kids (name citext references t (name) on delete cascade);
        insert into t values ('Ada', 1); insert into kids values ('ada')""",
        ["update t set name = 'ADA'", "update t set n = 2", "delete from t"],
    ),
    "a dropped column, and nothing but a key": (
        "create table t (gone int, id int primary key); alter table t drop gone; insert into t values (1), (2)",
        ["update t set id = id + 2", "delete from t"],
    ),
    "deferred constraints": (
        """create table t (id int primary key deferrable, n int unique deferrable initially deferred);
        insert into t values (1, 1), (2, 2), (3, 3)""",
        ["update t set n = 4 - n", "update t set id = id + 1"],
    ),
    "restrict, in a cycle": (
        """create table a (id int primary key, b int); create table b (id int primary key, a int references a on delete
        restrict); alter table a add foreign key (b) references b on delete restrict""",
        ["with one as (insert into a values (1, 1)) insert into b values (1, 1)"],
    ),
    "shifted places": (
        """create table t (id int primary key, list int not null, place int not null check (place > 0),
            unique (list, place));
        insert into t values (3, 1, 3), (2, 1, 2), (1, 1, 1)""",
        ["update t set place = place + 1"],
    ),
    "swapped values that others refer to": (
        """create table t (id int primary key, code char(2) not null unique);
        create table kids (id int primary key, code char(2) references t (code) on update cascade);
        insert into t values (1, 'aa'), (2, 'bb'); insert into kids values (1, 'aa'), (2, 'bb')""",
        [[f"update t set code = '{code}' where id = {row}" for row, code in [(1, "zz"), (2, "aa"), (1, "bb")]]],
    ),
    "swapped values under an index on an expression": (
        """create table t (id int primary key, email text not null check (email like '%@%'));
        create unique index on t (lower(email)) where id > 0; insert into t values (1, 'a@x'), (2, 'b@x')""",
        [[f"update t set email = '{to}' where id = {row}" for row, to in [(1, "z@x"), (2, "A@x"), (1, "B@x")]]],
    ),
    "a changed key, with children that refer to another column": (
        """create table t (id int primary key, code int unique); insert into t values (1, 10), (2, 20), (3, null);
        create table kids (code int references t (code) on delete cascade); insert into kids values (10), (20)""",
        ["update t set id = id + 5"],
    ),
    "a view": (
        "create table t (id int primary key, n int); create view v as select * from t; insert into t values (1, 1)",
        ["update v set n = 2", "delete from v"],
    ),
    "a constraint that counts on the search path": (
        """create function lowest() returns int language sql as 'select 0';
        create function fits(n int) returns bool language plpgsql as 'begin return n > lowest(); end';
        create table t (id int primary key, n int check (fits(n))); insert into t values (1, 1)""",
        ["update t set n = 2"],
    ),
}


@pytest.mark.parametrize(("schema", "statements"), SCHEMAS.values(), ids=SCHEMAS)
def test_a_kind_of_table(db, schema, statements):
    db.create(schema)
    db.check_round_trip(*statements)


AWKWARD = {
    "json": ["'null'", """'{"b": 1,  "a": 2, "a": 3}'"""],
    "jsonb": ["'null'", "'1.10'"],
    "float8": ["'-0'", "'NaN'", "0.1::float8 + 0.2", "'5e-324'"],
    "float4": ["'-Infinity'", "1.2345679"],
    "numeric": ["1.0", "1.00", "'NaN'"],
    "int[]": ["'[0:1]={1,NULL}'", "'{{1},{2}}'", "'{}'"],
    "text[]": ["""array['NULL', null, '', '"']"""],
    "text": ["''", r"""e'(a,"b")\\ \n\t😀'""", "repeat(md5('x'), 9000)"],
    "char(4)": ["'a'"],
    "bytea": [r"'\x00ff5c27'"],
    "date": ["'2024-03-04'", "'0044-03-15 BC'", "'infinity'"],
    "timestamptz": ["'2024-11-03 01:30:00.000001-04'", "'1850-01-01 00:00+00'"],
    "timetz": ["'01:02:03+05:45'"],
    "interval": ["'-1 day -2 hours'", "'-1 year +3 days -00:00:01'", "'24 hours'"],
    "money": ["'-1234.56'"],
    "xml": ["'text <b>and</b> more'"],
    "tstzrange": ["'[2024-03-04,)'", "'empty'"],
    "point": ["point(0.1::float8 + 0.2, 1)"],
    "varbit": ["''", "'010'"],
    "tsvector": ["'a:1A b'"],
    "regclass": ["'t'"],
    "pair": ["row(null, null)", "row('', 1)"],
    "mood": ["'so, so'"],
}
HOSTILE = (
    "-c extra_float_digits=-3 -c DateStyle=SQL,DMY -c IntervalStyle=sql_standard -c TimeZone=Asia/Kathmandu "
    "-c bytea_output=escape -c array_nulls=off -c xmloption=document -c quote_all_identifiers=on "
    "-c standard_conforming_strings=off -c default_transaction_isolation=serializable -c client_encoding=latin1"
)


@pytest.mark.parametrize("key", ["primary key", ""], ids=["with a key", "with none"])
@pytest.mark.parametrize("hostile", ["agent", "worker"])
def test_awkward_values_come_back_exactly_whatever_the_settings(db, tmp_path, key, hostile):
    columns = ", ".join(f"c{place} {kind}" for place, kind in enumerate(AWKWARD))
    db("create type pair as (a text, b int); create type mood as enum ('so, so')")
    db.create(f"create table t (id int {key}, {columns})")
    for row in range(4):
        db(f"insert into t values ({row}, {', '.join([*values, *['null'] * 4][row] for values in AWKWARD.values())})")
    catalogs = {side: Catalog("shop") for side in ("agent", "worker")}
    plain = f"host=127.0.0.1 port={db.server.port} dbname={db.name} user=owner password={db.outside.info.password}"
    sql = {
        side: PostgresActions(catalog, f"{plain} options='{HOSTILE * (side == hostile)}'")
        for side, catalog in catalogs.items()
    }
    url, before = f"sqlite:///{tmp_path}/other.db", db.dump()
    with Ledger(catalogs["agent"], url, worker=False) as ledger:
        emptying = f"update t set {', '.join(f'c{place} = null' for place in range(len(AWKWARD)))} where id < 2"
        run_id = db.run(
            "update t set id = id + 10 where id = 3", emptying, "delete from t", sql=sql["agent"], ledger=ledger
        )
    with Ledger(catalogs["worker"], url) as ledger:
        assert db.roll_back(run_id, ledger) == ["reversed"] * 3, ledger.report(run_id)
    assert db.dump() == before


def test_a_partition_that_was_made_or_attached_later_is_captured(db):
    db.create("create table t (id int) partition by list (id); create table old (id int)")
    db("create table new partition of t for values in (1); alter table t attach partition old for values in (2)")
    db.check_round_trip("insert into t values (1)")
    db.sql.install()
    db.check_round_trip("insert into t values (1), (2)")


def test_a_sequence_is_not_wound_back(db):
    db.create("create table t (id serial primary key)")
    db.check_round_trip("insert into t default values")
    assert db("insert into t default values returning id") == [(2,)]


def test_a_step_with_no_net_change_is_unchanged(shop):
    run_id = shop.run(
        "select * from customers",
        "update customers set credit = credit",
        "delete from orders where false",
        ["insert into orders values (99, 1)", "delete from orders where id = 99"],
    )
    assert shop.roll_back(run_id) == ["unchanged"] * 4
    assert shop("select count(*) from rollback_ledger.steps") == [(0,)]
