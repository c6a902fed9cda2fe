"""Calls that overlap, conversations that share a folder, and calls whose second hook never comes."""

import os
import random
import time

import pytest

from rollback_ledger.hooks.journal import Journal
from rollback_ledger.hooks.project import Project
from tests.hooks.playing import Agent, command, files, steps_of, undo


def let_time_pass(root, seconds):
    """As if the open calls had begun that much earlier."""
    project = Project.at(root)
    project.stop_helper()
    journal = Journal(project.state / "journal")
    for call in journal.open_calls():
        call.began_at = time.time() - seconds
        journal.keep(call)


@pytest.mark.parametrize("seed", range(8))
def test_calls_that_overlap_in_any_order_are_all_undone(gemini, root, seed):
    chance, before = random.Random(seed), files(root)
    texts = ["echo more >> notes.txt", "echo more >> notes.txt", "mkdir -p out && echo more >> out/log"]
    moves = [[(move, gemini.command(text)) for move in (gemini.begin, gemini.work, gemini.end)] for text in texts]
    gemini.prompt()
    while moves := [left for left in moves if left]:
        move, call = chance.choice(moves).pop(0)
        move(call)
    undo()
    assert files(root) == before


def test_a_command_that_writes_a_file_before_and_after_an_edit_of_it_is_undone(claude, root):
    before = files(root)
    claude.prompt()
    claude.work(long := claude.begin(claude.command("echo more >> notes.txt")))
    claude.write("notes.txt", "edited\n")
    claude.work(long)
    claude.end(long)
    undo()
    assert files(root) == before


def test_hooks_that_come_at_the_same_time_are_all_recorded(claude, root):
    before, calls = files(root), [claude.command(f"touch file-{number}") for number in range(5)]
    claude.prompt()
    for event in ("before", "after"):
        for hook in [claude.start(event, **call) for call in calls]:
            assert hook.communicate(hook.payload) == ("", "")
        for call in calls if event == "before" else ():
            claude.work(call)
    assert len(steps_of(claude.run_id)) == len(calls)
    undo()
    assert files(root) == before


def test_each_conversation_keeps_its_own_changes_and_hears_only_of_those(claude, codex, root):
    claude.prompt()
    codex.prompt()
    calls = claude.begin(claude.command("touch claudes")), codex.begin(codex.command("touch codexes"))
    for call in calls:
        claude.work(call)
    codex.end(calls[1])
    claude.end(calls[0])
    undo()
    assert ((root / "claudes").exists(), (root / "codexes").exists()) == (True, False)
    assert claude.prompt() is None
    assert "codexes" in codex.prompt()
    undo()
    assert not (root / "claudes").exists()


def test_a_change_that_either_conversation_may_have_made_is_left_and_named(claude, codex, root):
    claude.prompt()
    codex.prompt()
    calls = claude.begin(claude.command("make")), codex.begin(codex.command("make"))
    (root / "made").touch()
    claude.end(calls[0])
    codex.end(calls[1])
    assert "made" in undo(expect=3).partition("only part")[2]
    assert "made" in undo(expect=3).partition("only part")[2]
    assert (root / "made").exists()


def test_conversations_that_took_turns_at_a_file_are_undone_together(claude, codex, root):
    before = files(root)
    claude.prompt()
    codex.prompt()
    for agent in (claude, codex, claude):
        agent.shell("echo more >> notes.txt")
    undo(2)
    assert files(root) == before


@pytest.mark.parametrize("then", ["stop", "prompt", None])
def test_a_command_that_never_reports_is_undone_and_the_users_edit_stays(claude, root, then):
    claude.prompt()
    claude.work(claude.begin(claude.command("rm -r src")))
    (root / "notes.txt").write_text("mine")
    if then:
        claude.send(then)
    undo()
    assert ((root / "src/app.py").exists(), (root / "notes.txt").read_text()) == (True, "mine")


def test_a_refused_command_does_not_take_the_users_later_edit_of_its_file(claude, root):
    claude.prompt()
    claude.begin(claude.command("echo agent > notes.txt"))
    let_time_pass(root, 60)
    (root / "notes.txt").write_text("mine")
    claude.prompt()
    assert "notes.txt" in undo(expect=3).partition("only part")[2]
    assert (root / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(("found", "status", "left"), [("agent", 0, "the first notes.txt\n"), ("mine", 3, "mine")])
def test_an_edit_that_never_reports_is_known_by_its_content(claude, root, found, status, left):
    claude.prompt()
    claude.begin(claude.writing(root / "notes.txt", "agent"))
    (root / "notes.txt").write_text(found)
    undo(expect=status)
    assert (root / "notes.txt").read_text() == left


def test_a_push_that_never_reports_may_have_happened(agent):
    agent.prompt()
    agent.begin(agent.command("git push"))
    agent.send("stop")
    assert "If it was refused" in undo(expect=3)


@pytest.mark.parametrize("event", ["PermissionDenied", "PostToolBatch"])
def test_a_push_that_is_known_to_be_refused_is_no_case(claude, root, event):
    claude.prompt()
    claude.shell("touch new")
    call = claude.begin(claude.command("git push"))
    (root / "notes.txt").write_text("mine")
    refused = call | {"tool_response": "Permission to use Bash with command git push has been denied."}
    claude.send(event, **call if event == "PermissionDenied" else {"tool_calls": [refused]})
    assert "push" not in undo()
    assert ((root / "new").exists(), (root / "notes.txt").read_text()) == (False, "mine")


def test_edits_while_permission_was_asked_for_are_not_the_commands(claude, root):
    claude.prompt()
    call = claude.begin(claude.command("make"))
    (root / "notes.txt").write_text("mine")
    # A time that is negative stands for a long wait between that edit and the command's start.
    claude.end(call, duration_ms=-60_000)
    undo(expect=3)
    assert (root / "notes.txt").read_text() == "mine"


def test_a_failed_patch_and_one_sent_through_the_shell_cost_no_case(codex, root):
    before = files(root)
    codex.prompt()
    codex.begin(codex.writing("notes.txt", "fails"))
    shell = codex.begin(codex.command("apply_patch <<'EOF'\n*** Begin Patch\nEOF"))
    patch = codex.begin(codex.writing("notes.txt", "works") | {"parent_tool_use_id": shell["tool_use_id"]})
    (root / "notes.txt").write_text("works")
    codex.end(patch)
    codex.send("stop")
    undo()
    assert files(root) == before


def test_a_command_that_codex_left_running_is_named(codex, spawn):
    codex.prompt()
    call = codex.begin(codex.command("sleep 600 && rm notes.txt"))
    spawn("sleep", 600, env={"PATH": os.defpath, "CODEX_TOOL_CALL_ID": call["tool_use_id"]})
    codex.send("stop")
    assert "in the background" in undo(expect=3)


def test_a_preview_leaves_a_call_in_flight_alone(claude, root):
    claude.turn("touch first")
    claude.work(call := claude.begin(claude.command("echo more >> notes.txt")))
    assert "has not reported its end" in command("undo", "--dry-run")
    claude.end(call)
    undo()
    assert (root / "notes.txt").read_text() == "the first notes.txt\n"


def test_a_subagents_call_outlasts_the_turn(root):
    claude = Agent("claude-code", root)
    claude.prompt()
    call = claude.begin(claude.command("rm notes.txt") | {"agent_id": "agent-1"})
    claude.send("stop")
    claude.work(call)
    claude.end(call)
    undo()
    assert (root / "notes.txt").exists()
