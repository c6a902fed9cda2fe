"""`rollback-ledger poller` keeps no copy of the ledger."""

import os
import subprocess
from pathlib import Path

import pytest

from rollback_ledger import Catalog, Ledger
from tests.kafka.fleet_app import look, remove
from tests.support.helpdesk import failing, outcome
from tests.support.inside import queries_of
from tests.support.tools import COMMAND, ROOT
from tests.support.waiting import until

actions = Catalog("polled")


def look_unless_down(step):
    if Path("down").exists() and "poller" in os.environ.get("ROLE", ""):
        raise ConnectionError("503")
    return look(step)


def create(name: str) -> None:
    Path(name).touch()


def declare(name, **terms):
    return actions.stateful_external(name=name, reverse=remove, probe=look_unless_down, **terms)(create)


watched = declare("watched", settle=0.1, watch_for=600, poll_every=0.3)
hurried = declare("hurried", settle=0.1, confirm_within=8)
patient = declare("patient", settle=1)


@pytest.fixture
def start(kafka_url, spawn, tmp_path):
    def start(role, *options):
        own = {"ROLE": role, "ROLLBACK_LEDGER_KAFKA_STATE_DIR": str(tmp_path / role), "PYTHONPATH": str(ROOT)}
        command = [*COMMAND, role, "tests.kafka.test_pollers:actions", "--url", kafka_url, *options]
        process = spawn(*command, env=os.environ | own, stdout=subprocess.PIPE, text=True)
        assert "is ready" in process.stdout.readline()

    start("worker", "--no-probes")
    return start


def test_it_confirms_and_leaves_watches_to_a_worker_that_knows_the_resource(kafka_url, start, tmp_path):
    start("poller")
    with Ledger(actions, kafka_url, worker=False) as ledger:
        for name in ("comes-back", "is-taken-over"):
            with failing(ledger, name):
                watched(name)
            assert outcome(ledger, name) == ["reversed"]
        with ledger.run():
            watched("is-taken-over")
        Path("comes-back").touch()
        until(lambda: ledger.report("comes-back").steps[0].reason == "drifted")
        until(lambda: queries_of(ledger).state("is-taken-over").steps[1].watch is None)
        assert ledger.report("is-taken-over").status == "rolled_back"
    assert ((tmp_path / "worker").exists(), (tmp_path / "poller").exists()) == (True, False)


def test_one_that_starts_late_takes_up_the_cases_that_waited_for_it(kafka_url, start):
    with Ledger(actions, kafka_url, worker=False) as ledger:
        with failing(ledger, "early"):
            hurried("early")
        assert outcome(ledger, "early") == ["needs_human/no_handler"]
        start("poller")
        until(lambda: ledger.report("early").status == "rolled_back")


def test_it_holds_its_reads_through_an_outage_and_resumes_them(kafka_url, start):
    Path("down").touch()
    start("poller")
    runs = [f"hire-{number}" for number in range(10)]
    with Ledger(actions, kafka_url, worker=False) as ledger:
        for run_id in runs:
            with failing(ledger, run_id):
                patient(run_id)
        until(lambda: any("failing" in (ledger.report(run_id).steps[0].waiting or "") for run_id in runs))
        Path("down").unlink()
        assert [outcome(ledger, run_id) for run_id in runs] == [["reversed"]] * len(runs)
        assert any(
            change.event.type == "rollback.undo.resumed" for run in runs for change in queries_of(ledger).timeline(run)
        )
