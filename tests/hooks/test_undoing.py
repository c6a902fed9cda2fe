"""Turns whose hooks all arrive."""

import json
import subprocess

import pytest

from rollback_ledger import InvalidInput, LedgerError
from rollback_ledger.hooks.project import Project
from tests.hooks.playing import Agent, command, files, steps_of, undo
from tests.support.tools import require
from tests.support.waiting import until

GIT = "git -c user.name=Someone -c user.email=someone@example.com"


def test_a_turn_is_undone_and_the_model_is_told_once(agent, root):
    before = files(root)
    assert agent.prompt("Tidy up.") is None
    agent.write("new.txt", "new")
    agent.shell("rm -rf src .env && echo spoilt > notes.txt")
    agent.send("stop")
    assert steps_of(agent.run_id) == [("edit", "applied"), ("shell", "applied")]
    printed = undo()
    assert files(root) == before
    assert "Tidy up." in printed and "notes.txt" in printed and "Undid this turn" in printed
    notice = agent.prompt()
    assert "rm -rf src" in notice and "new.txt" in notice and "NOT undone" not in notice
    assert agent.prompt() is None


def test_undo_goes_further_back_each_time_and_the_users_edits_stay(claude, root):
    states = []
    for number in range(4):
        states.append(files(root))
        claude.turn(f"echo {number} >> notes.txt")
    claude.turn("ls", prompt="Only a question.")
    (root / "mine.txt").write_text("mine")
    mine = {"mine.txt": files(root)["mine.txt"]}
    undo()
    assert files(root) == states[3] | mine
    claude.turn("rm notes.txt")
    undo(2)
    assert files(root) == states[2] | mine
    undo()
    assert files(root) == states[1] | mine


def test_a_file_that_the_user_has_edited_since_is_a_conflict_that_can_be_retried(claude, root):
    claude.turn("echo agent > notes.txt", "rm .env")
    (root / "notes.txt").write_text("mine")
    assert "cannot undo" in command("undo", "--dry-run")
    result = undo(expect=3).partition("only part")[2]
    assert "notes.txt" in result and f"Case {claude.run_id}:1" in result
    assert ((root / "notes.txt").read_text(), (root / ".env").exists()) == ("mine", True)
    assert "NOT undone" in claude.prompt()
    (root / "notes.txt").write_text("agent\n")
    command("cases", "retry", f"{claude.run_id}:1")
    until(lambda: steps_of(claude.run_id)[0] == ("shell", "reversed"))
    assert (root / "notes.txt").read_text() == "the first notes.txt\n"


def test_a_push_is_named_and_the_commit_is_undone(agent, root, tmp_path):
    require("git", "install git")
    set_up = f"git init -q --bare {tmp_path}/origin && git init -q && {GIT} commit -q --allow-empty -m first"
    subprocess.run(f"{set_up} && git remote add origin {tmp_path}/origin", shell=True, check=True)
    agent.turn(f"git add notes.txt && {GIT} commit -qm second", "git push -q origin HEAD:refs/heads/main")
    assert "git push" in undo(expect=3).partition("only part")[2]
    assert subprocess.check_output(["git", "log", "--format=%s"], text=True) == "first\n"
    assert "git push" in agent.prompt().partition("NOT undone")[2].partition("Undone")[0]
    assert "git push" in command("cases", "list", "--json")


def test_what_an_earlier_undo_left_counts_until_its_case_is_closed(claude):
    for text in ("touch one", "touch two", "perl -e 1 || true"):
        claude.turn(text)
    undo(expect=3)
    assert "left by an earlier undo" in undo(expect=3)
    command("cases", "waive", f"{claude.run_id}:4", "--reason", "It did nothing.")
    undo()


def test_a_preview_and_a_refusal_change_nothing(claude, root):
    claude.turn("rm notes.txt")
    preview = json.loads(command("undo", "--dry-run", "--json"))
    assert (preview["status"], preview["turns"][0]["steps"][0]["restored"]) == ("preview", ["notes.txt"])
    command("undo", input="", expect=1)
    command("undo", input="n\n", expect=1)
    assert not (root / "notes.txt").exists()
    assert claude.prompt() is None
    command("undo", input="y\n")
    assert (root / "notes.txt").exists()


def test_what_the_agent_does_after_the_preview_is_not_undone_unseen(claude, root):
    claude.turn("touch one")
    claude.turn("touch two")
    with pytest.raises(LedgerError, match="has gone on since the preview"):
        Project.at(root).ask("undo", turns=1, previewed=[f"{claude.run_id}:1"], by="someone")
    assert (root / "two").exists()


def test_an_mcp_call_is_named_and_a_known_reader_costs_nothing(claude, root):
    claude.prompt()
    claude.end(claude.begin(claude.call("Read", file_path="notes.txt")))
    call = claude.begin(claude.call("mcp__mail__send", to="team@example.com"))
    (root / "sent.eml").touch()
    claude.end(call)
    assert steps_of(claude.run_id) == [("tool", "applied"), ("side_effect", "applied")]
    assert "mcp__mail__send" in undo(expect=3).partition("only part")[2]
    assert not (root / "sent.eml").exists()


def test_a_policy_counts_from_the_next_prompt(claude, root):
    claude.prompt()
    (root / "rollback-ledger.toml").write_text('read_only_tools = ["mcp__docs__*"]\nconfined = ["perl"]')
    claude.end(claude.begin(claude.call("mcp__docs__search")))
    undo(expect=3)
    claude.turn("""perl -e 'unlink "notes.txt"'""")
    claude.end(claude.begin(claude.call("mcp__docs__search")))
    undo()
    assert (root / "notes.txt").exists()


@pytest.mark.parametrize("way", ["path", "link"])
def test_an_edit_outside_the_project_is_named(agent, root, tmp_path, way):
    (root / "link").symlink_to(outside := tmp_path / "outside.txt")
    agent.prompt()
    agent.write(outside if way == "path" else "link", "text")
    assert f"{outside} is outside the project" in undo(expect=3)
    assert outside.read_text() == "text"


def test_an_edit_takes_only_its_own_file(claude, root):
    claude.prompt()
    call = claude.begin(claude.writing(root / "a/b/new.txt", "new"))
    (root / "notes.txt").write_text("mine")
    (root / "a/b").mkdir(parents=True)
    (root / "a/b/new.txt").write_text("new")
    claude.end(call)
    undo()
    assert ((root / "a").exists(), (root / "notes.txt").read_text()) == (False, "mine")


def test_an_edit_whose_path_gemini_corrected_is_undone(gemini, root):
    before = files(root)
    gemini.prompt()
    call = gemini.begin(gemini.call("replace", file_path="app.py", old_string="first", new_string="last"))
    (root / "src/app.py").write_text("the last src/app.py\n")
    gemini.end(call, tool_response={"returnDisplay": {"filePath": str(root / "src/app.py")}})
    undo()
    assert files(root) == before


@pytest.mark.parametrize(
    ("asked", "told"), [({"run_in_background": True}, {}), ({}, {"backgroundTaskId": "b1"})], ids=["asked", "moved"]
)
def test_a_command_in_the_background_is_named(claude, asked, told):
    claude.prompt()
    claude.end(claude.begin(claude.command("touch later", **asked)), tool_response=told)
    assert "in the background" in undo(expect=3)


def test_a_command_that_failed_is_undone_too(claude, root):
    claude.prompt()
    claude.work(call := claude.begin(claude.command("rm notes.txt")))
    claude.send("PostToolUseFailure", **call, error="Exit code 1")
    undo()
    assert (root / "notes.txt").exists()


def test_secrets_and_terminal_escapes_reach_neither_the_record_nor_the_terminal(root):
    agent = Agent("codex", root, env={"DEPLOY_TOKEN": "from-the-environment"})
    agent.prompt("The password is hunter2222 \x1b[2J")
    text = "curl -H 'Authorization: Bearer abcdef123456' localhost/from-the-environment # \x1b]0;title\x07"
    agent.end(agent.begin(agent.command(text)))
    agent.end(agent.begin(agent.call("mcp__vault__put", api_key="key-of-the-vault")))
    printed = undo(expect=3) + agent.prompt()
    stored = b"".join(path.read_bytes() for path in Project.at(root).state.rglob("*") if path.is_file())
    for secret in ("hunter2222", "abcdef123456", "from-the-environment", "key-of-the-vault"):
        assert secret not in printed and secret.encode() not in stored
    assert "\x1b" not in printed and "curl" in printed


def test_the_commands_find_the_ledger_from_a_subfolder_and_not_elsewhere(claude, root, tmp_path, monkeypatch):
    claude.turn("rm notes.txt")
    monkeypatch.chdir(root / "src")
    assert claude.run_id in command("runs")
    undo()
    assert (root / "notes.txt").exists()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidInput, match="No coding agent has been recorded"):
        undo()
    with pytest.raises(LedgerError, match=r"\.rollback-ledger/ledger\.db"):
        command("runs")


def test_a_project_that_was_emptied_of_its_hooks_too_comes_back(claude, root):
    before = files(root)
    claude.turn("rm -rf .claude .codex .gemini .env notes.txt src")
    undo()
    assert files(root) == before and (root / ".claude/settings.json").exists()


def test_a_project_that_was_deleted_whole_comes_back(claude, root, monkeypatch):
    before = files(root)
    claude.prompt()
    claude.work(call := claude.begin(claude.command(f"rm -rf {root}")))
    claude.started_in = root.parent
    claude.end(call)
    with pytest.raises(InvalidInput, match="has been deleted"):
        undo()
    root.mkdir()
    monkeypatch.chdir(root)
    undo()
    assert files(root) == before


def test_a_call_that_another_hook_rewrote_is_judged_as_it_ran(claude):
    claude.prompt()
    claude.end(claude.begin(claude.command("ls")), tool_input={"command": "git push"})
    assert "git push" in undo(expect=3)


def test_a_conversation_goes_on_after_its_run_was_rolled_back_whole(claude, root):
    before = files(root)
    claude.turn("rm notes.txt")
    command("rollback", claude.run_id, "--wait")
    assert "rm notes.txt" in claude.prompt()
    claude.turn("rm .env")
    undo()
    assert files(root) == before
    assert steps_of(f"{claude.run_id}.2") == [("shell", "reversed")]
