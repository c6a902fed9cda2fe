"""Calls that a simulated server answers with a task."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.agents.office import only_run, steps
from tests.agents.proxying import BARE_POLICY, BARE_SERVER, bare_proxy, observer, start_and_hold, text, users  # noqa: F401
from tests.support.tools import COMMAND
from tests.support.waiting import PATIENCE, until

TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
META = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": TASKS}
PROBED = """
app = "bare"
[tools.grant]
class = "stateful_external"
settle = 0
reverse = { tool = "revoke", args = { user = "{args[user]}" } }
[tools.grant.probe]
tool = "check"
args = { user = "{args[user]}" }
applied = { equals = "True" }
reversed = { equals = "False" }
"""


def wait_for_polls():
    for _ in range(3):
        Path("polled").unlink(missing_ok=True)
        until(Path("polled").exists)


def assert_a_case_names_the_task(ledger):
    [step] = ledger.wait(only_run(ledger).run_id, PATIENCE).steps
    assert step.status == "needs_human" and "task 't1'" in step.detail


def test_a_server_is_offered_tasks_only_for_calls_that_are_not_recorded(bare):
    pipe = bare(meta=META)

    assert "taskId" not in pipe.call("grant", {"user": 1})
    assert pipe.call("check", {"user": 1})["taskId"] == "t1"
    for cursor, support in [("0", "optional"), ("2", "forbidden")]:
        pipe.send(id="list", method="tools/list", params={"cursor": cursor, "_meta": META})
        assert pipe.read()["result"]["tools"][0]["execution"] == {"taskSupport": support}


@pytest.mark.parametrize(("quirk", "meta"), [("always tasks", META), ("tasks only", META), ("old tasks", None)])
def test_the_tasks_of_a_call_its_probe_and_its_undo_are_followed_to_their_ends(quirk, meta, bare, ledger):
    pipe = bare(quirk, policy=PROBED, meta=meta)

    hold = start_and_hold(pipe, "grant", {"user": 1})
    assert steps(only_run(ledger)) == [("grant", "started")]
    hold.unlink()
    assert (text(pipe.read()["result"]), users()) == ("done", ["1"])
    pipe.call("rollback_ledger_rollback", {})

    assert (steps(only_run(ledger)), users()) == ([("grant", "reversed")], [])


def test_an_undo_has_not_returned_while_its_task_runs(bare, ledger):
    pipe = bare("always tasks", meta=META)
    pipe.call("grant", {"user": 1})

    hold = start_and_hold(pipe, "rollback_ledger_rollback", {}, held="revoke")
    wait_for_polls()

    assert steps(only_run(ledger)) == [("grant", "reversing")]
    hold.unlink()
    assert "Undone" in text(pipe.read()["result"])


@pytest.mark.parametrize(("status", "meta"), [("lost", None), ("cancelled", None), ("input_required", META)])
def test_a_task_whose_end_cannot_be_seen_is_a_case(status, meta, bare, ledger):
    Path("task-status").write_text(status)
    pipe = bare("always tasks", meta=meta)

    start_and_hold(pipe, "grant", {"user": 1})
    result = pipe.read()["result"]
    pipe.call("rollback_ledger_rollback", {})

    assert result["taskId"] == "t1" if meta else result["isError"] and "may still be working" in text(result)
    assert_a_case_names_the_task(ledger)


def test_an_undo_whose_task_cannot_be_seen_counts_as_one_that_may_still_land(bare, ledger):
    Path("task-status").write_text("lost")
    pipe = bare("always tasks")
    pipe.call("grant", {"user": 1})

    start_and_hold(pipe, "rollback_ledger_rollback", {}, held="revoke")
    [step] = ledger.wait(only_run(ledger).run_id, PATIENCE).steps

    said = [json.loads(body)["data"] for *_, body in ledger._runtime.log.queries.events()]
    assert [data["outcome"] for data in said if "command" in data and "outcome" in data] == ["timed_out"]
    assert step.reason == "undo_failed" and "task 't2'" in step.detail


def test_a_task_that_failed_is_an_error_like_any_other(bare, ledger):
    Path("task-status").write_text("failed")
    pipe = bare("always tasks")

    start_and_hold(pipe, "grant", {"user": 1})

    assert (pipe.read()["error"]["message"], steps(only_run(ledger))) == ("it broke", [("grant", "in_doubt")])


@pytest.mark.parametrize("ending", ["signal", "server", "rollback"])
def test_a_task_that_outlasts_its_run_is_a_case(ending, bare, ledger):
    pipe = bare("always tasks", "--lease", "6", policy=BARE_POLICY.replace("attempts = 1", "timeout = 6"))
    start_and_hold(pipe, "grant", {"user": 1})
    until(Path("polled").exists)

    if ending == "rollback":
        ledger.rollback(only_run(ledger).run_id)
    else:
        os.kill(pipe.process.pid if ending == "signal" else int(Path("server.pid").read_text()), signal.SIGTERM)

    assert_a_case_names_the_task(ledger)


@pytest.mark.parametrize("quirk", ["tasks only", "old tasks"])
def test_a_worker_follows_an_undos_task_too(quirk, bare, spawn, sqlite_url, ledger):
    pipe = bare(policy=f"server = {json.dumps([*BARE_SERVER, quirk])}{BARE_POLICY}")
    pipe.call("grant", {"user": 1})
    pipe.process.stdin.close()
    pipe.process.wait(PATIENCE)
    (hold := Path("hold-revoke")).touch()

    spawn(*COMMAND, "worker", "policy.toml", "--url", sqlite_url)
    ledger.rollback(run_id := only_run(ledger).run_id)
    wait_for_polls()

    assert steps(only_run(ledger)) == [("grant", "reversing")]
    hold.unlink()
    assert (ledger.wait(run_id, PATIENCE).status, users()) == ("rolled_back", [])


@pytest.mark.parametrize(("quirk", "outcome", "left"), [("undo asks", "undo_failed", ["1"]), ("undo stalls", None, [])])
def test_an_undo_that_requires_input_is_repeated_only_if_it_asks_nothing(quirk, outcome, left, bare, ledger):
    pipe = bare(quirk)
    pipe.call("grant", {"user": 1})

    pipe.call("rollback_ledger_rollback", {})

    assert ([step.reason for step in only_run(ledger).steps], users()) == ([outcome], left)
