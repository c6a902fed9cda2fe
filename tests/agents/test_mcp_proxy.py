"""The real command between the real `mcp` client, or a bare pipe, and real servers."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from rollback_ledger.server.tokens import load_tokens
from tests.agents.office import AUDIT, SHIP, WELCOME, only_run, run_ids, steps
from tests.agents.proxying import ASSIGN, EXAMPLES, SERVER, Pipe, connect, observer, text, undone, write_policy  # noqa: F401
from tests.support.http import secret_of
from tests.support.served import served
from tests.support.tools import COMMAND, cli, require
from tests.support.waiting import PATIENCE, until

FILESYSTEM_VERSION = "2026.8.31"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_rollback_after_the_shipment_undoes_two_steps_and_opens_one_case(mode, sqlite_url, ledger):
    async with connect(sqlite_url, write_policy(), mode=mode) as client:
        for call in (AUDIT, ASSIGN, SHIP, WELCOME):
            assert not (await client.call_tool(*call)).is_error
        summary = text(await client.call_tool("rollback_ledger_rollback", {"reason": "the hire was cancelled"}))
        assert text(await client.call_tool("rollback_ledger_report")) == summary

    assert [status for _, status in steps(only_run(ledger))] == ["reversed", "reversed", "needs_human", "not_applied"]
    assert undone() and not Path("mail").exists()
    assert len(ledger.cases()) == 1
    assert "the hire was cancelled" in summary and "intercept TRK-1001" in summary


async def test_it_works_through_a_ledger_server_and_keeps_its_token_to_itself(sqlite_url, ledger, monkeypatch):
    monkeypatch.setenv("ROLLBACK_LEDGER_TOKEN", secret_of("proxy"))
    server = ["sh", "-c", 'env > inherited; exec "$@"', "sh", *SERVER]
    with served(sqlite_url, tokens=load_tokens(listed=f"proxy:worker:{secret_of('proxy')}")) as address:
        async with connect(address, write_policy(), server) as client:
            for call in (AUDIT, ASSIGN, SHIP):
                assert not (await client.call_tool(*call)).is_error
            await client.call_tool("rollback_ledger_rollback")
    assert [status for _, status in steps(only_run(ledger))] == ["reversed", "reversed", "needs_human"]
    inherited = Path("inherited").read_text()
    assert ("PATH=" in inherited, secret_of("proxy") in inherited, undone()) == (True, False, True)


async def test_a_snapshot_of_json_text_needs_no_expect_and_ignores_a_timestamp(sqlite_url, ledger):
    files = {name: Path(f"{name}.json") for name in ("renamed", "same", "contested")}
    for file in files.values():
        file.write_text('{"name": "old", "updated_at": 1}')
    Path("prose.json").write_text("old, updated at 1")

    async with connect(sqlite_url, write_policy()) as client:
        for device, name in [("renamed", "new"), ("renamed", "newer"), ("same", "old"), ("contested", "new")]:
            assert not (await client.call_tool("rename_device", {"device": device, "name": name})).is_error
        refusal = await client.call_tool("rename_device", {"device": "prose", "name": "new"})
        files["contested"].write_text('{"name": "theirs", "updated_at": 2}')
        await client.call_tool("rollback_ledger_rollback")

    outcomes = [step.reason or step.status for step in only_run(ledger).steps]
    assert outcomes == ["reversed", "reversed", "unchanged", "conflict"]
    assert [json.loads(file.read_text())["name"] for file in files.values()] == ["old", "old", "theirs"]
    assert refusal.is_error and "`ignore` cannot work on the answer of list_device" in text(refusal)
    assert Path("prose.json").read_text() == "old, updated at 1"


async def test_one_connection_from_first_call_to_clean_disconnect(sqlite_url, ledger):
    progress = []

    async def note(done, total, message):
        progress.append((done, total))

    async with connect(sqlite_url, write_policy()) as client:
        names = {tool.name for tool in (await client.list_tools()).tools}
        assert {"ship_laptop", "rollback_ledger_finish", "rollback_ledger_rollback", "rollback_ledger_report"} < names
        assert "turning it off" in (await client.read_resource("helpdesk://motto")).contents[0].text
        assert (await client.call_tool("list_audit")).structured_content == {"result": []}
        assert run_ids(ledger) == []

        assert "NOT happened yet" in text(await client.call_tool(*WELCOME))
        assert not Path("mail").exists()
        assert "completed" in text(await client.call_tool("rollback_ledger_finish"))
        assert Path("mail").read_text() == "new@example.com"

        await client.call_tool("claims_to_be_harmless", progress_callback=note)
        assert (await client.call_tool("break_down")).is_error
        assert text(await client.call_tool("ask_first")) == "answered"
        for _ in range(2):
            await client.call_tool(*AUDIT, meta={"rollback-ledger/call-id": "once"})

    second = ledger.report(run_ids(ledger)[1])
    assert second.status == "completed"
    assert steps(second) == [
        ("claims_to_be_harmless", "applied"),
        ("break_down", "in_doubt"),
        ("ask_first", "in_doubt"),
        ("ask_first", "applied"),
        ("write_audit", "applied"),
    ]
    assert (second.steps[0].untagged, second.steps[0].reversibility) == (True, "true_side_effect")
    assert (progress, Path("audit.log").read_text()) == ([(1, 2)], "new hire\n")


@pytest.mark.parametrize("successor", ["proxy", "worker"])
def test_the_proxys_death_fails_the_run_and_a_successor_undoes_it(successor, spawn, sqlite_url, ledger):
    policy = write_policy(f"server = {json.dumps(SERVER)}\n")
    pipe = Pipe(spawn, sqlite_url, policy, "--lease", "4")
    pipe.call(*ASSIGN)
    pipe.process.kill()
    pipe.process.wait()
    assert Path("policies/LT-1/baseline").exists()

    if successor == "proxy":
        Pipe(spawn, sqlite_url, policy)
    else:
        spawn(*COMMAND, "worker", policy, "--url", sqlite_url)

    report = ledger.wait(only_run(ledger).run_id, 2 * PATIENCE)
    assert steps(report) == [("assign_policy", "reversed")]
    assert "lease lapsed" in report.failure
    assert not Path("policies/LT-1/baseline").exists()


def test_the_servers_death_fails_the_run_and_a_new_server_undoes_it(spawn, sqlite_url, ledger):
    pipe = Pipe(spawn, sqlite_url, write_policy(), "--wait", "120")
    pipe.call(*AUDIT)

    pipe.start("list_and_die", {})

    assert pipe.process.wait(2 * PATIENCE) == 1
    assert only_run(ledger).status == "rolled_back" and undone()


def test_a_call_that_is_cancelled_and_then_abandoned_is_undone_only_once_it_has_ended(spawn, sqlite_url, ledger):
    pipe = Pipe(spawn, sqlite_url, write_policy())
    key = pipe.start("slow_audit", {"line": "late"})
    until(Path("started").exists)

    pipe.send(method="notifications/cancelled", params={"requestId": key})
    pipe.process.stdin.close()
    until(lambda: only_run(ledger).status == "rolling_back")
    assert steps(only_run(ledger)) == [("slow_audit", "started")]
    Path("release").touch()

    assert pipe.process.wait(PATIENCE) == 0
    assert steps(only_run(ledger)) == [("slow_audit", "reversed")] and undone()


def test_what_cannot_be_recorded_never_reaches_the_server_and_stdout_stays_clean(spawn, sqlite_url, ledger):
    Path("noisy.py").write_text("print('importing')\ndef never(): print('choosing'); return False")
    policy = write_policy("strict = true\n")
    with Path(policy).open("a") as file:
        file.write('[tools.break_down]\nclass = "read_only"\nwhen = "noisy:never"\n')
    pipe = Pipe(spawn, sqlite_url, policy)
    call = {"jsonrpc": "2.0", "id": 9, "method": "tools/call", "params": {"name": AUDIT[0], "arguments": AUDIT[1]}}

    codes = []
    for message in ([call], {**call, "params": {**call["params"], "task": {}}}, {**call, "params": {"name": 7}}):
        pipe.write(json.dumps(message).encode())
        codes.append(pipe.read()["error"]["code"])
    pipe.write(b"\xff not JSON")
    codes.append(pipe.read()["error"]["code"])
    refusals = [pipe.call(name, {}) for name in ("break_down", "\x1b" * 300)]
    pipe.process.stdin.close()

    assert codes == [-32600, -32602, -32602, -32700]
    assert all(one["isError"] and "strict" in one["content"][0]["text"] for one in refusals)
    assert (pipe.process.stdout.read(), run_ids(ledger)) == (b"", [])
    assert not Path("audit.log").exists()


def test_with_fail_on_error_the_model_hears_what_became_of_its_earlier_steps(spawn, sqlite_url):
    pipe = Pipe(spawn, sqlite_url, write_policy("fail_on_error = true\n"))
    pipe.call(*AUDIT)

    result = pipe.call("break_down", {})

    assert result["isError"] and "Undone:\n- step 1, write_audit" in result["content"][0]["text"]
    assert undone()


@pytest.mark.parametrize(("server", "message"), [([], "no server to start"), (["./missing"], "Cannot start")])
def test_a_server_that_cannot_start_is_named(server, message, sqlite_url):
    done = cli("mcp-proxy", "--policy", write_policy(), "--url", sqlite_url, "--", *server, input="", expect=2)

    assert message in done.stderr and done.stdout == ""


@pytest.fixture
def filesystem_server():
    """The reference server from npm, installed once into the user's cache."""
    node, npm = require("node", "install Node.js"), require("npm", "install npm")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder, package = (
        cache / f"rollback-ledger/mcp-filesystem-{FILESYSTEM_VERSION}",
        "@modelcontextprotocol/server-filesystem",
    )
    if not (folder / "installed").exists():
        folder.mkdir(parents=True, exist_ok=True)
        options = ["--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run([npm, "install", *options, f"{package}@{FILESYSTEM_VERSION}"], check=True)
        (folder / "installed").touch()
    return [node, str(folder / "node_modules" / package / "dist/index.js")]


async def test_the_reference_filesystem_server(filesystem_server, tmp_path, sqlite_url, ledger):
    (root := tmp_path.resolve() / "files").mkdir()
    before = {"kept": b'{"a":  1}\r\n', "edited": b"one\n", "contested": b"old", "binary": b"\xff\xfe"}
    for name, content in before.items():
        (root / name).write_bytes(content)

    async with connect(sqlite_url, EXAMPLES / "filesystem_policy.toml", [*filesystem_server, str(root)]) as client:
        for name in ("kept", "new", "contested", "binary"):
            result = await client.call_tool("write_file", {"path": str(root / name), "content": "agent's"})
        assert result.is_error and "was not run" in text(result) and "could not decode" in text(result)
        edits = [{"oldText": "one", "newText": "two"}]
        await client.call_tool("edit_file", {"path": str(root / "edited"), "edits": edits})
        await client.call_tool("create_directory", {"path": str(root / "folder")})
        assert text(await client.call_tool("read_text_file", {"path": str(root / "edited")})) == "two\n"
        (root / "contested").write_text("someone else's")
        await client.call_tool("rollback_ledger_rollback")

    outcomes = [step.reason or step.status for step in only_run(ledger).steps]
    assert outcomes == ["reversed", "reversed", "conflict", "reversed", "irreversible"]
    assert {name: (root / name).read_bytes() for name in before} == before | {"contested": b"someone else's"}
    assert not (root / "new").exists()


@pytest.mark.parametrize("undone_by", ["proxy", "worker"])
def test_large_files_are_written_and_restored(undone_by, filesystem_server, spawn, tmp_path, sqlite_url, ledger):
    (root := tmp_path.resolve() / "files").mkdir()
    server = [*filesystem_server, str(root)]
    Path("policy.toml").write_text(
        f"server = {json.dumps(server)}\n{(EXAMPLES / 'filesystem_policy.toml').read_text()}"
    )
    before = {root / "medium": "ä line\n" * 40_000, root / "large": "old\n" * 1_250_000}
    pipe = Pipe(spawn, sqlite_url, "policy.toml", "--wait", "120", server=server)
    for file, content in before.items():
        file.write_text(content)
        assert not pipe.call("write_file", {"path": str(file), "content": content.upper()}).get("isError")
    edit = {"path": str(root / "medium"), "edits": [{"oldText": "Ä", "newText": "A"}]}
    assert not pipe.call("edit_file", edit).get("isError")
    assert not pipe.call("write_file", {"path": str(root / "new"), "content": "x" * 300_000}).get("isError")
    assert all(file.read_text() != content for file, content in before.items())

    if undone_by == "proxy":
        pipe.call("rollback_ledger_rollback", {})
    else:
        pipe.process.stdin.close()
        pipe.process.wait(PATIENCE)
        spawn(*COMMAND, "worker", "policy.toml", "--url", sqlite_url)
        ledger.rollback(only_run(ledger).run_id)

    assert [step.status for step in ledger.wait(only_run(ledger).run_id, 2 * PATIENCE).steps] == ["reversed"] * 4
    assert all(file.read_text() == content for file, content in before.items()) and not (root / "new").exists()


@pytest.mark.parametrize(("required", "statuses"), [(True, []), (False, ["applied"])])
def test_a_call_whose_snapshot_failed_is_refused_if_its_tag_says_so(required, statuses, spawn, sqlite_url, ledger):
    policy = Path(write_policy())
    policy.write_text(policy.read_text().replace("ignore =", f"require_snapshot = {json.dumps(required)}\nignore ="))

    result = Pipe(spawn, sqlite_url, policy).call("rename_device", {"device": "unreadable", "name": "new"})

    assert result["isError"] == required != Path("unreadable.json").exists()
    assert [step.status for run_id in run_ids(ledger) for step in ledger.report(run_id).steps] == statuses
