"""The helper process, and hooks that fail."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from rollback_ledger.hooks import client
from rollback_ledger.hooks.project import Project
from tests.hooks.playing import Agent, command, files, is_alive, kill_the_helper, steps_of, undo
from tests.support.tools import ROOT, cli
from tests.support.waiting import PATIENCE, until


def send_with(changes, agent, event, **fields):
    """Run the client with some of its names changed."""
    project = Project.at(agent.root)
    script = f"import sys; from rollback_ledger.hooks import client; {changes}; sys.exit(client.main(*sys.argv[1:]))"
    payload = json.dumps({"session_id": agent.session, "cwd": str(agent.root), "hook_event_name": event, **fields})
    arguments = [sys.executable, "-c", script, agent.name, project.root, project.state]
    return subprocess.run(arguments, input=payload, capture_output=True, text=True, timeout=PATIENCE)


def test_racing_starts_leave_one_helper_and_it_can_be_killed_in_mid_call(claude, root):
    before, calls = files(root), [claude.command(f"touch file-{number}") for number in range(4)]
    Project.at(root).stop_helper()
    hooks = [claude.start("before", **call) for call in calls]
    for hook in hooks:
        hook.stdin.write(hook.payload)
        hook.stdin.close()
    # Their output ends although the helper lives on.
    assert [(hook.stdout.read(), hook.stderr.read(), hook.wait()) for hook in hooks] == [("", "", 0)] * 4
    kill_the_helper(root)
    for call in calls:
        claude.work(call)
        claude.end(call)
    claude.send("SessionEnd")
    assert len(steps_of(claude.run_id)) == 4 and files(root) != before
    undo()
    assert files(root) == before


def test_a_call_that_went_ahead_without_the_helper_is_never_called_undone(claude, root):
    claude.turn("touch recorded")
    Project.at(root).stop_helper()
    call = claude.command("rm notes.txt")
    for event in ("PreToolUse", "PostToolUse"):
        done = send_with("sys.executable = '/bin/false'", claude, event, **call)
        assert done.returncode == 0 and "does not start" in json.loads(done.stdout)["systemMessage"]
    claude.work(call)
    assert json.loads(command("hooks", "status", "--json"))["missed_hooks"] == 2
    assert undo(expect=3).partition("only part")[2].count("rm notes.txt") == 1
    assert not (root / "recorded").exists()


def test_a_call_whose_first_hook_never_ran_is_named(agent):
    agent.prompt()
    agent.end(agent.command("rm notes.txt"))
    assert "no snapshot from before it" in undo(expect=3)


def test_a_helper_that_is_too_slow_stops_the_call_and_that_leaves_no_case(claude, root):
    claude.turn("touch new")
    os.kill(pid := Project.at(root).helper_pid(), signal.SIGSTOP)
    try:
        done = send_with("client.DEADLINE_SECONDS = 0.1", claude, "PreToolUse", **claude.command("git push"))
    finally:
        os.kill(pid, signal.SIGCONT)
    assert done.returncode == 2 and "did not answer" in done.stderr
    assert "push" not in undo()


@pytest.mark.parametrize(("policy", "cause"), [("max_files = 1", "max_files"), ("leave_out = 3", "must be a list")])
def test_a_snapshot_that_cannot_be_taken_stops_the_call_but_no_reader(claude, root, policy, cause):
    (root / "rollback-ledger.toml").write_text(policy)
    claude.prompt()
    assert cause in claude.send("before", **claude.command("rm notes.txt"), expect=2)
    claude.begin(claude.call("Read", file_path="notes.txt"))


@pytest.mark.parametrize("payload", ["", "[]", "\0not json"])
def test_what_is_no_payload_blocks_nothing(claude, payload):
    assert "cannot be read" in claude.send("before", payload=payload, warns=True)


def test_a_call_whose_payload_is_cut_short_is_stopped(claude):
    assert "cannot be read" in claude.send("before", payload='{"hook_event_name": "PreToolUse", "tool_', expect=2)


def test_a_ledger_that_cannot_be_opened_stops_calls_until_it_is_mended(claude, root):
    (project := Project.at(root)).stop_helper()
    kept = (ledger := project.state / "ledger.db").rename(project.state / "kept.db")
    ledger.mkdir()
    claude.send("prompt", prompt="While it was broken.", warns=True)
    assert "ledger.db" in claude.send("before", **claude.command("rm notes.txt"), expect=2)
    ledger.rmdir()
    kept.rename(ledger)
    claude.shell("rm notes.txt")
    assert "While it was broken." in undo()


def test_a_payload_with_odd_fields_is_still_recorded(claude):
    claude.session = "../\n\udcff" * 100
    claude.prompt("\udcff")
    claude.end(claude.begin({"tool_name": "new\udcff", "tool_input": [1], "tool_use_id": " \n", "cwd": 3}))
    claude.end(claude.call("Write", file_path="a\0b"))
    printed = undo(expect=3)
    assert "The tool new" in printed and "cannot be told" in printed


def test_a_helper_makes_way_for_another_release(claude, root, tmp_path):
    claude.turn("rm notes.txt")
    old = Project.at(root).helper_pid()
    newer = shutil.copy(client.__file__, tmp_path)
    stand_in = tmp_path / "python"
    stand_in.write_text(
        f'#!/bin/sh\nshift 4\nexec {sys.executable} -c "import sys; from rollback_ledger.hooks import client, helper; '
        f'client.__file__ = \'{newer}\'; helper.IDLE_SECONDS = 0; helper.main(*sys.argv[1:])" "$@"\n'
    )
    stand_in.chmod(0o700)
    done = send_with(f"client.__file__, sys.executable = '{newer}', '{stand_in}'", claude, "SessionStart")
    assert (done.returncode, done.stdout) == (0, "")
    until(lambda: not is_alive(old))
    # The newer one ends as soon as it is idle, and that undoes nothing.
    until(lambda: not (Project.at(root).state / client.SOCKET).exists())
    assert steps_of(claude.run_id) == [("shell", "applied")]


def test_an_awkward_path_works_from_anywhere_and_the_helper_ends_with_its_project(own_root, tmp_path):
    root = own_root.rename(tmp_path / f"""it's a "$HOME" `é` {"long " * 20}""")
    command("hooks", "install", "gemini")
    assert "$HOME" not in (root / ".gemini/settings.json").read_text()
    agent = Agent("gemini", root, env={"XDG_STATE_HOME": str(tmp_path / "another")})
    agent.started_in = tmp_path
    agent.turn("rm notes.txt")
    undo()
    assert (root / "notes.txt").exists()
    pid = Project.at(root).helper_pid()
    shutil.rmtree(root)
    until(lambda: not is_alive(pid))


def test_a_copy_of_a_project_has_a_record_of_its_own(claude, root, monkeypatch):
    copy = shutil.copytree(root, root.with_name("copy"))
    Agent("claude-code", copy).turn("rm notes.txt")
    monkeypatch.chdir(copy)
    undo()
    assert (copy / "notes.txt").exists()
    assert "nothing to undo" in undo()


def test_a_ledger_that_the_agents_environment_names_is_used(own_root, sqlite_url):
    command("hooks", "install", "codex")
    agent = Agent("codex", own_root, env={"ROLLBACK_LEDGER_URL": sqlite_url})
    agent.turn("rm notes.txt")
    assert agent.run_id in command("runs", "--url", sqlite_url)
    undo()
    assert (own_root / "notes.txt").exists()


def test_the_client_imports_next_to_nothing(claude):
    claude.prompt()
    project = Project.at(claude.root)
    arguments = [sys.executable, "-I", "-S", "-X", "importtime", client.__file__, "codex", project.root, project.state]
    imported = subprocess.run(arguments, input="{}", capture_output=True, text=True, check=True).stderr.split()
    assert "_socket" in imported and not {"json", "re", "enum", "typing", "site"} & set(imported)


def test_the_drill_passes(own_root):
    assert "The drill passed" in cli("hooks", "drill", "gemini").stdout


def test_the_example_runs(own_root):
    printed = subprocess.check_output([sys.executable, ROOT / "examples/coding_agent.py"], text=True)
    assert "After the undo: .env, README.md, drafts/plan.md, mine.txt" in printed
    assert "Undone, newest first" in printed
