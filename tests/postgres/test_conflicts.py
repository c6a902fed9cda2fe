"""What others have done since is never overwritten, and is never taken for a finished undo."""

import pytest

from rollback_ledger import Catalog, Ledger
from rollback_ledger.casework import Casework
from rollback_ledger.connectors.postgres import PostgresActions
from rollback_ledger.testing import MemoryLedger
from tests.postgres.shop import CREDIT
from tests.support.helpdesk import outcome
from tests.support.waiting import until

NEW_CUSTOMER = "insert into customers (id, email) values (4, 'four@example.com')"

IN_THE_WAY = {
    "the same column": (
        CREDIT,
        "update customers set credit = 99 where id = 2",
        "public.customers (id = 2) has been changed since: credit is now 99, not 17.50 (was 7.50).",
    ),
    "another column": (
        CREDIT,
        "update customers set plan = null where id = 1",
        "public.customers (id = 1) has been changed since: plan is now null, not pro.",
    ),
    "an equal number": (CREDIT, "update customers set credit = 15.0 where id = 1", "credit is now 15.0, not 15"),
    "deleted": (CREDIT, "delete from customers where id = 2", "public.customers (id = 2) has been deleted since."),
    "a new row, edited": (NEW_CUSTOMER, "update customers set plan = 'x' where id = 4", "plan is now x, not null"),
    "a new row, under another key": (
        NEW_CUSTOMER,
        "update customers set id = 40 where id = 4",
        "public.customers (id = 40) looks like a row of this step whose key has been changed.",
    ),
    "a child that would be deleted": (
        NEW_CUSTOMER,
        "insert into orders values (13, 4)",
        "public.orders (id = 13, customer = 4) now refers to a row of public.customers",
    ),
    "a child that would be set to null": (
        NEW_CUSTOMER,
        "update customers set referrer = 4 where id = 3",
        "public.customers (id = 3, referrer = 4) now refers to",
    ),
    "a child of a changed key": (
        "update customers set id = 30 where id = 3",
        "insert into orders values (13, 30)",
        "public.orders (id = 13, customer = 30) now refers to",
    ),
    "a key that was taken": (
        "delete from orders where id = 11",
        "insert into orders values (11, 2, 'theirs')",
        "orders (id = 11) was deleted, and another row has its key: customer is now 2, not 1; note is now theirs",
    ),
    "a unique value that was taken": (
        "update customers set email = 'new' where id = 1",
        "insert into customers (id, email) values (5, 'one@example.com')",
        "public.customers (id = 5, email = one@example.com) now has a unique value that the undo needs back.",
    ),
    "a parent that is gone": (
        "delete from orders where id = 12",
        "delete from customers where id = 2",
        "public.orders (id = 12, customer = 2) needs a row of public.customers that is gone.",
    ),
}


@pytest.mark.parametrize(("ours", "theirs", "words"), IN_THE_WAY.values(), ids=IN_THE_WAY)
def test_someone_elses_change_is_a_conflict_that_shows_the_row(shop, ours, theirs, words):
    run_id = shop.run(ours)
    shop(theirs)
    assert words in shop.conflict(run_id)


@pytest.mark.parametrize(("ours", "theirs", "words"), IN_THE_WAY.values(), ids=IN_THE_WAY)
def test_a_newer_step_is_named_and_a_retry_works_once_it_is_undone(shop, ours, theirs, words):
    before = shop.dump()
    older, newer = shop.run(ours), shop.run(theirs)
    detail = shop.conflict(older)
    assert f"The newer step {newer}:1" in detail
    assert words in detail
    assert shop.roll_back(newer) == ["reversed"]
    Casework(shop.ledger._runtime.client, "operator").retry(f"{older}:1")
    assert outcome(shop.ledger, older) == ["reversed"]
    assert shop.dump() == before


def test_a_newer_step_that_put_the_row_back_does_not_pass_for_the_undo(shop):
    older, newer = shop.run(NEW_CUSTOMER), shop.run("delete from customers where id = 4")
    assert f"The newer step {newer}:1" in shop.conflict(older)


def test_runs_on_the_same_rows_are_rolled_back_together(shop):
    before = shop.dump()
    statements = [
        NEW_CUSTOMER,
        "insert into orders values (13, 4)",
        CREDIT,
        CREDIT,
        "delete from customers",
        NEW_CUSTOMER,
    ]
    runs = [shop.run(statement) for statement in statements]
    for run_id in runs:
        shop.ledger.rollback(run_id)
    assert [outcome(shop.ledger, run_id) for run_id in runs] == [["reversed"]] * len(runs)
    assert shop.dump() == before


def test_rows_that_were_put_back_and_rows_of_others_are_left_alone(shop):
    before = shop.dump()
    run_id = shop.run([CREDIT, NEW_CUSTOMER, "delete from lines"])
    shop("update customers set credit = 5 where id = 1; delete from customers where id = 4")
    shop("insert into lines values (10, 1, 'pen'); insert into orders values (13, 1)")
    assert shop.roll_back(run_id) == ["reversed"]
    assert shop("delete from orders where id = 13 returning customer") == [(1,)]
    assert shop.dump() == before


@pytest.mark.parametrize("action", ["", "on delete restrict", "on delete cascade"])
def test_a_child_in_a_table_without_capture_counts_too(shop, action):
    run_id = shop.run(NEW_CUSTOMER)
    shop(f"create table notes (customer int references customers {action}); insert into notes values (4)")
    assert "public.notes (customer = 4) now refers to" in shop.conflict(run_id)


def test_a_child_that_is_still_being_inserted_is_waited_for(shop):
    run_id = shop.run(NEW_CUSTOMER)
    with shop.connect(autocommit=False) as other:
        other.execute("insert into orders values (13, 4)")
        shop.ledger.rollback(run_id)
        until(shop.is_waiting_for_a_lock)
    assert outcome(shop.ledger, run_id) == ["needs_human/conflict"]
    assert shop("select customer from orders where id = 13") == [(4,)]


def test_the_undo_gives_way_to_a_long_lock_and_comes_back(shop):
    before, run_id = shop.dump(), shop.run(CREDIT)
    with shop.connect(autocommit=False) as other:
        other.execute("select from customers for update")
        shop.ledger.rollback(run_id)
        until(lambda: "asked to wait" in str(shop.ledger.report(run_id).steps[0].evidence))
    assert outcome(shop.ledger, run_id) == ["reversed"]
    assert shop.dump() == before


@pytest.mark.parametrize(
    ("ours", "theirs", "words"),
    [
        ("insert into t values (2)", "update t set n = 3 where n = 2", "(n = 2) is there 0 times, and the step left 1"),
        (
            "insert into t values (1)",
            "update t set n = 3 where ctid = '(0,3)'",
            "is there 2 times, and the step left 3",
        ),
        ("delete from t", "insert into t values (1)", "(n = 1) is there 1 times, and the step left 0"),
    ],
)
def test_rows_without_a_key_are_counted(db, ours, theirs, words):
    db.create("create table t (n int); insert into t values (1), (1)")
    run_id = db.run(ours)
    db(theirs)
    assert words in db.conflict(run_id)


def test_a_new_row_that_was_moved_to_another_partition(db):
    db.create("""create table t (id int, region int, note text, primary key (id, region)) partition by list (region);
        create table one partition of t for values in (1); create table two partition of t for values in (2)""")
    run_id = db.run("insert into t values (7, 1, 'ours')")
    db("update t set region = 2")
    assert "public.t (id = 7, region = 2) looks like a row of this step" in db.conflict(run_id)


def test_a_conflict_shows_few_rows_and_no_secrets(db):
    db.create("""create table t (id int primary key, api_key text, settings jsonb, essay text, untouched text);
        insert into t select n, 'old-key', '{}', '', 'private-matter' from generate_series(1, 500) n""")
    run_id = db.run("update t set essay = 'x'")
    db("""update t set api_key = 'new-key', settings = '{"token": "t0ken"}', essay = e'\\x1b[2J' || repeat('y', 900)""")
    detail = db.conflict(run_id)
    assert detail.count("has been changed since") == 5
    assert detail.endswith("495 more rows are in the way.")
    assert "api_key is now **********" in detail
    assert not [text for text in ("old-key", "new-key", "t0ken", "private-matter", "\x1b") if text in detail]


SINCE = {
    "alter table customers add note text": "altered, renamed or dropped",
    "alter table customers drop plan, add plan text": "altered, renamed or dropped",
    "alter table customers alter credit type int": "altered, renamed or dropped",
    "alter table customers rename to old; create table customers as table old": "altered, renamed or dropped",
    "drop table customers cascade": "altered, renamed or dropped",
    "alter table customers disable trigger user": "Capture on public.customers has been switched off",
    "alter table customers add check (credit <> 5)": "violates check constraint",
    "alter table customers enable row level security, force row level security": "row-level security",
    "truncate customers cascade": "has been deleted since",
    "delete from rollback_ledger.changes": "images of the step's rows in public.customers have been deleted",
    "delete from rollback_ledger.steps": "no record of the step",
    "update rollback_ledger.installation set version = 2": "newer release",
}


@pytest.mark.parametrize(("change", "words"), SINCE.items(), ids=SINCE)
def test_a_table_that_is_not_what_it_was(shop, change, words):
    run_id = shop.run(CREDIT)
    shop(change)
    assert words in shop.conflict(run_id)


def test_a_new_row_that_a_policy_hides_is_not_taken_for_gone(shop):
    run_id = shop.run(NEW_CUSTOMER)
    shop("alter table customers enable row level security, force row level security")
    assert "row-level security" in shop.conflict(run_id)


def test_pruning_takes_the_images_of_old_steps_only(shop):
    old, new = shop.run(CREDIT), shop.run(NEW_CUSTOMER)
    shop("update rollback_ledger.steps set committed_at = now() - interval '31 days' where step_id = %s", [f"{old}:1"])
    assert (shop.sql.prune(), shop.sql.prune()) == (1, 0)
    assert shop("select count(*) from rollback_ledger.changes") == [(1,)]
    assert "have been pruned" in shop.conflict(old)
    assert shop.roll_back(new) == ["reversed"]


def test_images_that_went_with_an_uninstall(shop):
    first, second = shop.run(CREDIT), shop.run(NEW_CUSTOMER)
    shop.sql.uninstall()
    assert "Capture is not installed" in shop.conflict(first)
    shop.sql.install()
    assert "installed again" in shop.conflict(second)


def test_a_copy_of_the_database_is_not_the_database(postgres, sqlite_url):
    original, catalogs = postgres.new_database(), (Catalog("shop"), Catalog("shop"))
    sql = PostgresActions(catalogs[0], postgres.dsn(original))
    postgres.execute(original, "create table t (id int primary key)")
    sql.install()
    with Ledger(catalogs[0], sqlite_url) as ledger, ledger.run() as run:
        sql.execute("insert into t values (1)")
    sql.close()
    PostgresActions(catalogs[1], postgres.dsn(postgres.new_database(template=original)))
    with Ledger(catalogs[1], sqlite_url) as ledger:
        ledger.rollback(run.id)
        assert outcome(ledger, run) == ["needs_human/conflict"]
        assert f"The step ran in the database {original}" in ledger.report(run.id).steps[0].detail


def test_a_change_that_comes_back_is_noticed_and_left_alone(shop):
    catalog = Catalog("watched")
    sql = PostgresActions(catalog, shop.dsn, watch_for=600)
    with MemoryLedger(catalog) as ledger:
        run_id = shop.run(CREDIT, sql=sql, ledger=ledger)
        assert shop.roll_back(run_id, ledger) == ["reversed"]
        shop("update customers set credit = 99 where id = 1")
        ledger.advance(200)
        assert outcome(ledger, run_id) == ["reversed"]
        shop("update customers set credit = 15 where id = 1")
        ledger.advance(300)
        assert outcome(ledger, run_id) == ["needs_human/drifted"]
    assert shop("select credit from customers where id = 1") == [(15,)]
