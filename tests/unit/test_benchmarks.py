"""The benchmarks reach into a ledger's tables, so a change there can break them. No speed is judged here."""

import asyncio
from contextlib import closing

from benchmarks import scale, speed
from rollback_processors.storage import Store, event_rows
from rollback_processors.storage.database import Database


def test_the_bare_writes_reach_the_events_table(tmp_path):
    speed.action_overhead(tmp_path)

    with closing(Database(tmp_path / "bare.db")) as database, database.writing() as connection:
        assert event_rows.last_position(connection) == 2000


def test_a_grown_ledger_rebuilds_with_every_copied_event(tmp_path, monkeypatch):
    monkeypatch.setattr(scale, "TEMPLATE_RUNS", 2)
    template, grown = tmp_path / "template.db", tmp_path / "grown.db"
    asyncio.run(scale.record_template(f"sqlite:///{template}"))

    scale.grow(template, grown, 6)

    with closing(Database(template)) as small, closing(Database(grown)) as large:
        assert Store(large).rebuild() == 3 * Store(small).rebuild() > 0
