"""A preview promises no undo that the record already speaks against."""

from pathlib import Path

import pytest

from rollback_ledger import Catalog, Ledger
from rollback_ledger.connectors.files import FileActions
from rollback_schemas.questions import PreviewOf, PreviewOfRewind
from tests.support.helpdesk import Helpdesk, outcome
from tests.support.releases import Quotas
from tests.support.systems import Roles, check


def plans(ledger, run_id="job", to=None):
    """Oldest step first."""
    planned = ledger._runtime.client.ask(PreviewOf(run_id) if to is None else PreviewOfRewind(run_id, to))
    for step in planned:
        assert step.plan in ("undo", "reverse") or "Reverse it" not in step.detail
    return [(step.plan, step.detail) for step in reversed(planned)]


def rolled_back(ledger):
    ledger.rollback("job")
    return outcome(ledger, "job")


def test_a_step_beneath_another_runs_is_not_promised(url):
    app = Quotas()
    with Ledger(app.catalog, url) as ledger:
        app.run(ledger, "job", red=1, blue=1)
        app.run(ledger, "later", red=2)
        assert plans(ledger)[0] == ("case", "It will not be undone. Step later:1 has since used the same resource.")
        assert plans(ledger)[1][0] == "reverse"
        assert rolled_back(ledger) == ["needs_human/conflict", "reversed"]


def test_nor_one_that_would_be_blocked_by_it_or_lies_in_a_part(sqlite_url):
    app = Quotas()
    with Ledger(app.catalog, sqlite_url) as ledger:
        with ledger.run("job") as run:
            app.set_quota("red", 1)
            run.savepoint("half")
            app.set_quota("red", 2)
        assert [plan for plan, _ in plans(ledger)] == ["reverse", "reverse"]
        app.run(ledger, "later", red=3)
        assert [plan for plan, _ in plans(ledger)] == ["case", "case"]
        assert [plan for plan, _ in plans(ledger, to="half")] == ["case"]
        ledger.rollback("later")
        ledger.wait("later")
        assert [plan for plan, _ in plans(ledger)] == ["reverse", "reverse"]


def test_nor_one_that_a_check_found_changed(sqlite_url):
    app = Quotas()
    with Ledger(app.catalog, sqlite_url) as ledger:
        app.run(ledger, "job", red=1, blue=1)
        app.values["red"] = 5
        check(ledger, "job:1")
        check(ledger, "job:2")
        assert [plan for plan, _ in plans(ledger)] == ["case", "reverse"]
        assert rolled_back(ledger) == ["needs_human/conflict", "reversed"]


@pytest.mark.parametrize("options", [{}, {"expect": None}, {"expect": None, "settle": 0.2}], ids=str)
def test_nor_one_that_changed_nothing(sqlite_url, options):
    roles = Roles("admin", **options)
    with Ledger(roles.catalog, sqlite_url) as ledger:
        with ledger.run("job"):
            roles.set_role("admin")
        ((plan, detail),) = plans(ledger)
        assert (plan, detail[:21]) == ("nothing", "It will not be undone")
        assert rolled_back(ledger) == ["unchanged"]


def test_a_change_that_only_the_second_snapshot_shows_is_then_promised(sqlite_url):
    roles = Roles("viewer", lag=0.1, expect=None, settle=0.2)
    with Ledger(roles.catalog, sqlite_url) as ledger, ledger.run("job"):
        roles.set_role("admin")
    with Ledger(roles.catalog, sqlite_url) as ledger:
        assert plans(ledger)[0][0] == "reverse"


def test_nor_a_policy_that_was_there_before(sqlite_url):
    app = Helpdesk()
    app.policies.add("LT-1")
    with Ledger(app.catalog, sqlite_url) as ledger:
        with ledger.run("job"):
            app.assign_policy("LT-1")
        assert plans(ledger) == [("nothing", "It will not be undone. It was already so before the action.")]


def test_nor_a_file_that_was_written_as_it_was_or_has_been_written_since(sqlite_url):
    catalog = Catalog("files")
    files = FileActions(catalog)
    Path("same.txt").write_text("as it was")
    with Ledger(catalog, sqlite_url) as ledger:
        with ledger.run("job"):
            files.write("same.txt", "as it was")
            files.write("shared.txt", "ours")
        with ledger.run("later"):
            files.write("shared.txt", "theirs")
        assert [plan for plan, _ in plans(ledger)] == ["nothing", "case"]
        assert rolled_back(ledger) == ["unchanged", "needs_human/conflict"]
