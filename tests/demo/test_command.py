import json
import os
import shlex
import signal
import socket

import httpx
import pytest

from rollback_ledger.demo.plan import Stage
from tests.demo.support import QUICK, address_from, assert_honest, demo_json, landed, reaching, start
from tests.support.tools import cli
from tests.support.waiting import PATIENCE, until


def test_it_can_be_repeated_on_one_ledger_with_one_seed(sqlite_url):
    assert_honest(demo_json(*QUICK, "--url", sqlite_url))
    table = cli("demo", *QUICK, "--url", sqlite_url).stdout
    assert all(word in table for word in ("file_state", "stateful_external", "true_side_effect", "shipment deferred"))
    runs = json.loads(cli("runs", "--json", "--url", sqlite_url).stdout)
    assert [run["status"] for run in runs] == ["rolled_back"] * 12


def test_on_kafka_it_creates_the_topics_and_starts_a_processor(kafka):
    assert_honest(demo_json(*QUICK, "--url", kafka.url))


def test_a_wrong_tag_is_reported_with_what_catches_it(tmp_path):
    seed, runs = 3, 4
    left = sum(s.box_leaves and landed(Stage.SHIPMENT, s) for s in reaching(Stage.SHIPMENT, seed, runs))
    summary = demo_json("--mistag", "--seed", seed, "--runs", runs, "--html", "demo.html")
    parcel, cancellation = summary["mistag"]["parcel_probe"], summary["mistag"]["cancellation_probe"]

    assert left >= 3
    assert (parcel["false_successes"], parcel["by_class"]["true_side_effect"]["needs_human"]) == (0, left)
    assert [bool(parcel[tool]) for tool in ("audit", "drill", "sweep")] == [True, True, False]
    assert cancellation["false_successes"] == left
    assert [bool(cancellation[tool]) for tool in ("audit", "drill", "sweep")] == [False, False, True]
    assert "only through the probe" in (tmp_path / "demo.html").read_text()


def test_serve_keeps_a_worker_and_the_simulators_behind_the_console(spawn, sqlite_url):
    process = start(spawn, "demo", *QUICK, "--serve", "--port", 0, "--url", sqlite_url)
    with httpx.Client(base_url=f"{address_from(process)}/api/v1", timeout=PATIENCE) as api:
        run_id = next(run["run_id"] for run in api.get("/runs").json()["items"] if run["run_id"].endswith("-01"))

        def evidence():
            return api.get(f"/runs/{run_id}").json()["steps"][1]["evidence"]

        known = len(evidence())
        api.post(f"/steps/{run_id}:2/check", json={}).raise_for_status()
        assert until(lambda: evidence()[known:])[0]["outcome"] == "reversed"
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == 0
    said = process.stdout.read()
    assert "The ledger is kept." in said and "delete" not in said


def test_serve_says_that_its_ledger_goes_and_its_way_to_keep_it_works(spawn):
    process = start(spawn, "demo", "--runs", 1, "--serve", "--port", 0)
    assert "is deleted when the demo stops. To keep one, add --url" in process.stdout.readline()
    address_from(process)
    assert "Stopping deletes its ledger" in process.stdout.readline()
    for _ in ("export", "import"):
        assert cli(*shlex.split(process.stdout.readline())[1:]).returncode == 0
    process.send_signal(signal.SIGINT)
    assert "has been deleted. To keep one, add --url sqlite:///demo.db" in process.stdout.read()
    assert process.wait(PATIENCE) == 0
    assert len(json.loads(cli("runs", "--json", "--url", "sqlite:///demo.db").stdout)) == 2


def test_serve_says_so_too_when_it_is_terminated_halfway(spawn):
    process = start(spawn, "demo", *QUICK, "--serve", "--port", 0)
    assert "temporary" in process.stdout.readline()
    process.terminate()
    said = process.stdout.read()
    assert "has been deleted" in said and "Traceback" not in said


def test_attach_uses_simulators_and_a_worker_in_other_processes(spawn, sqlite_url, monkeypatch):
    simulators = start(spawn, "simulators", "--port", 0)
    monkeypatch.setenv("ROLLBACK_LEDGER_DEMO_SIMULATORS", address_from(simulators))
    monkeypatch.setenv("ROLLBACK_LEDGER_URL", sqlite_url)
    assert "ready" in start(spawn, "worker", "rollback_ledger.demo.app:actions").stdout.readline()
    assert_honest(demo_json(*QUICK, "--attach"))
    simulators.terminate()
    assert simulators.wait(PATIENCE) == 0


def test_it_clears_up_when_it_is_stopped_halfway(spawn, tmp_path):
    process = start(spawn, "demo", *QUICK, env={**os.environ, "TMPDIR": str(tmp_path)})
    until(lambda: list(tmp_path.glob("*/audit.log")))
    process.terminate()
    assert "Traceback" not in process.communicate(timeout=PATIENCE)[0]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--runs", 0], "--runs"),
        (["--url", "postgres://ledger"], "is not a ledger URL"),
        (["--html", "missing/demo.html"], "Cannot write the page"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(arguments, message, tmp_path):
    assert message in cli("demo", *arguments, expect=2).stderr
    assert list(tmp_path.iterdir()) == []


def test_attach_without_simulators_says_how_to_start_them(monkeypatch, sqlite_url):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("ROLLBACK_LEDGER_DEMO_SIMULATORS", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        assert "rollback-ledger simulators" in cli("demo", "--attach", "--url", sqlite_url, expect=1).stderr


def test_a_malformed_simulators_address_names_its_variable(monkeypatch):
    monkeypatch.setenv("ROLLBACK_LEDGER_DEMO_SIMULATORS", "http://127.0.0.1:port")
    assert "ROLLBACK_LEDGER_DEMO_SIMULATORS must be" in cli("demo", "--attach", expect=2).stderr
