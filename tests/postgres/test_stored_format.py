"""What format 2 captured must stay undoable, for good. Never regenerate its files."""

import re
from pathlib import Path

import pytest

from rollback_ledger.connectors.postgres.installation import identity
from tests.postgres.shop import SHOP, Database
from tests.support.tools import ROOT, cli

STORED = ROOT / "tests" / "formats" / "v2" / "postgres"


@pytest.fixture
def stored(db, sqlite_url):
    """A restored dump is another database, so the records get its identity and its tables' numbers."""
    dump = (STORED / "database.sql").read_text()
    db.server.execute(db.name, dump)
    then = re.findall(r"CREATE TRIGGER rollback_ledger_(\d+) .* ON (\S+)", dump)
    now = {oid: str(db("select %s::regclass::oid", [table])[0][0]) for oid, table in then}

    def renumbered(text):
        return re.sub(r"\d+", lambda number: now.get(number[0], number[0]), text)

    for key, tables in db("select idempotency_key, tables::text from rollback_ledger.steps"):
        db("update rollback_ledger.steps set tables = %s where idempotency_key = %s", [renumbered(tables), key])
    for old, new in now.items():
        db("update rollback_ledger.changes set relation = %s where relation = %s", [new, old])
    events = (STORED / "events.jsonl").read_text()
    Path("moved.jsonl").write_text(re.sub(r'(?<="installation":")\w+', identity(db.outside).installation, events))
    cli("import", "moved.jsonl", "--url", sqlite_url)
    return db


def test_its_steps_are_undone_row_for_row(stored, postgres):
    untouched = Database(postgres, postgres.new_database())
    with untouched.outside:
        untouched(SHOP)
        assert stored.dump() != untouched.dump()
        assert stored.roll_back("completed") == ["reversed"] * 2
        assert stored.dump() == untouched.dump()
    assert stored.ledger.report("undone").status == "rolled_back"


def test_its_triggers_capture_new_steps(stored):
    stored.check_round_trip("delete from customers where id = 2")
