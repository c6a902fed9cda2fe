import json
import sqlite3
from contextlib import closing

import pytest

from rollback_ledger import Ledger
from rollback_ledger.cli.common import connect
from rollback_processors.storage.tables import TABLES
from tests.support.helpdesk import failing, outcome
from tests.support.tools import cli


def everything(url):
    with connect(url) as client:
        runs = client.log.queries.runs()
        return runs, [client.report(run.run_id) for run in runs], client.open_cases()


@pytest.mark.parametrize("damage", ["DROP TABLE {}", "DELETE FROM {}"])
def test_deleting_the_derived_tables_and_rebuilding_changes_no_report_and_calls_no_handler(app, old_url, damage):
    before = everything(old_url)
    with closing(sqlite3.connect("old.db", isolation_level=None)) as connection:
        for table in set(TABLES) - {"derived"}:
            connection.execute(damage.format(table))
        events = connection.execute("SELECT * FROM events").fetchall()
        assert json.loads(cli("rebuild", "--url", old_url, "--json").stdout) == {"events": len(events)}
        assert everything(old_url) == before
        with Ledger(app.catalog, old_url) as ledger:
            with failing(ledger, "later"):
                app.assign_policy("LT-9")
            assert (outcome(ledger, "later"), app.undone) == (["reversed"], ["assign_policy"])
        assert connection.execute("SELECT * FROM events WHERE run_id != 'later'").fetchall() == events


def test_a_rebuild_beside_a_live_run(app, direct_url):
    with Ledger(app.catalog, direct_url) as ledger:
        with failing(ledger) as run:
            app.provision()
            assert cli("rebuild", "--url", direct_url).stdout.startswith("Rebuilt the state from ")
        assert outcome(ledger, run) == ["reversed", "reversed", "needs_human/irreversible"]
    assert app.undone == ["assign_policy", "write_audit"]
