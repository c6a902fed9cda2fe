"""The user's own triggers and rules, and roles with fewer rights."""

import pytest

from rollback_ledger import Catalog, Ledger, NotApproved
from rollback_ledger.connectors.postgres import PostgresActions, PostgresError, StatementRefused
from tests.postgres.shop import CREDIT

UPDATED_AT = """
alter table customers add updated_at timestamptz default '2020-01-01';
create function touch() returns trigger language plpgsql as 'begin new.updated_at = clock_timestamp(); return new; end';
create trigger touch before update on customers for each row execute function touch();
"""
AUDIT = """
create table audit (id serial primary key, what text);
create function audit() returns trigger language plpgsql as
    'begin insert into audit (what) values (tg_op); return null; end';
"""
ROW_AUDIT = (
    f"{AUDIT} create trigger a after insert or update or delete on customers for each row execute function audit()"
)
NOTIFYING = """
create function tell() returns trigger language plpgsql as $$ begin perform pg_notify('shop', 'x'); return null; end $$;
create trigger tell after update on customers for each row execute function tell();
"""
HOOKS = {
    "updated_at": UPDATED_AT,
    "updated_at, always": f"{UPDATED_AT} alter table customers enable always trigger touch",
    "audit": ROW_AUDIT,
    "deferred audit": f"""{AUDIT} create constraint trigger a after update or delete on customers
        deferrable initially deferred for each row execute function audit()""",
    "a child's statement trigger": f"{AUDIT} create trigger a after delete on orders execute function audit()",
    "an earlier trigger that updates its own row": """
        create function again() returns trigger language plpgsql as
            'begin update customers set credit = credit * 2 where id = new.id; return null; end';
        create trigger "A" after update on customers for each row when (pg_trigger_depth() = 0)
            execute function again()""",
    "a rule for soft deletes": """create rule soft as on delete to customers
        do instead update customers set plan = 'gone' where id = old.id""",
}


@pytest.mark.parametrize("hook", HOOKS.values(), ids=HOOKS)
def test_what_a_trigger_wrote_is_undone_and_it_stays_switched_on(shop, hook):
    shop.create(hook)
    states = "select tgname, tgenabled from pg_trigger union select rulename, ev_enabled from pg_rewrite order by 1"
    before = shop(states)
    shop.check_round_trip(CREDIT, "insert into customers values (4, 'four')", "delete from customers where id = 1")
    assert shop(states) == before


@pytest.fixture
def clerk(shop, tmp_path):
    """A role that may write, but owns nothing."""
    catalog = Catalog("clerk")
    sql = PostgresActions(catalog, shop.server.dsn(shop.name, "clerk"))
    shop("""
        alter default privileges in schema public grant all on tables to clerk;
        alter default privileges in schema public grant all on sequences to clerk;
        grant select, insert, update, delete on all tables in schema public to clerk;
        grant usage on schema rollback_ledger to clerk;
        grant select, insert, update, delete on all tables in schema rollback_ledger to clerk;
        grant usage on sequence rollback_ledger.clock to clerk""")
    with Ledger(catalog, f"sqlite:///{tmp_path}/clerk.db") as ledger:
        yield {"sql": sql, "ledger": ledger}
    sql.close()


def test_a_role_that_owns_nothing_can_undo(shop, clerk):
    shop.check_round_trip(CREDIT, "delete from customers", **clerk)


@pytest.mark.parametrize(
    ("hook", "words"),
    [(UPDATED_AT, "did not read back as they were"), (ROW_AUDIT, "would also change other rows, in public.audit")],
    ids=["updated_at", "audit"],
)
def test_a_trigger_that_cannot_be_switched_off_makes_a_case(shop, clerk, hook, words):
    shop.create(hook)
    detail = shop.conflict(shop.run(CREDIT, **clerk), clerk["ledger"])
    assert words in detail
    assert "Only a table's owner can switch off TRIGGER" in detail


def test_a_role_without_the_schema_is_told_what_it_needs(shop, clerk):
    shop("revoke usage on schema rollback_ledger from clerk")
    with pytest.raises(PostgresError, match="Grant it the schema rollback_ledger"):
        shop.run(CREDIT, **clerk)


def test_a_block_can_take_another_role(shop, clerk):
    shop.server.administer("grant clerk to owner")
    try:
        shop("revoke usage on schema rollback_ledger from clerk")
        shop.check_round_trip(["set local role clerk", CREDIT])
    finally:
        shop.server.administer("revoke clerk from owner")


def test_other_users_write_as_before_and_are_not_captured(shop):
    shop("grant all on customers to clerk")
    with shop.connect("clerk") as other:
        other.execute(CREDIT)
        # So it is for the next client of a pooler's connection.
        other.execute("begin; set local rollback_ledger.capturing = 'on'; commit")
        assert other.execute(CREDIT).rowcount == 2
    assert shop("select count(*) from rollback_ledger.writes") == [(0,)]


def test_other_users_never_call_the_capture_function(shop):
    with shop.connect("admin", autocommit=False) as other:
        other.execute("set track_functions = 'all'")
        other.execute(CREDIT)
        assert other.execute("select * from pg_stat_xact_user_functions where funcname = 'capture'").fetchall() == []


def test_a_trigger_that_notifies_is_a_side_effect_beside_the_undone_rows(shop):
    shop(NOTIFYING)
    before, run_id = shop.dump(), shop.run(CREDIT, "insert into customers values (4, 'four')")
    assert shop.roll_back(run_id) == ["reversed", "needs_human/irreversible", "reversed"]
    assert shop.dump() == before
    (case,) = shop.ledger.cases()
    assert f"Step {run_id}:1" in case.next_steps[0]
    assert "the trigger tell on customers uses pg_notify(), through tell" in case.next_steps[0]


def test_such_a_trigger_needs_approval_unless_it_is_called_harmless(shop, tmp_path):
    shop(NOTIFYING)
    catalog, before = Catalog("careful"), shop.dump()
    careful, trusting = PostgresActions(catalog, shop.dsn), PostgresActions(catalog, shop.dsn, harmless=["tell"])
    with Ledger(catalog, f"sqlite:///{tmp_path}/careful.db", approve=lambda step: False) as ledger:
        with pytest.raises(NotApproved):
            shop.run(CREDIT, sql=careful, ledger=ledger)
        assert shop.dump() == before
        shop.check_round_trip(CREDIT, sql=trusting, ledger=ledger)


def test_a_deferred_trigger_that_writes_without_capture_is_refused(shop):
    shop(HOOKS["deferred audit"])
    before = shop.dump()
    with pytest.raises(StatementRefused, match=r"public\.audit, which has no capture"):
        shop.run(CREDIT)
    assert shop.dump() == before
