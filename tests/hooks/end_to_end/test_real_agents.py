"""The real Gemini CLI and Codex run the installed hooks. Only the model is scripted."""

import json

import pytest

from rollback_ledger.cli.common import Exit
from tests.hooks.end_to_end.agents import Codex, Gemini, patch_of
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def only(kind):
    return pytest.mark.parametrize("agent", [kind], indirect=True, ids=[kind.name])


def once_there_is(path):
    return f"until [ -e {path} ]; do sleep 0.05; done"


def test_turns_are_undone_exactly_the_users_edits_stay_and_the_model_is_told(agent, project):
    project.sh("echo mine > notes.txt")
    at_first = project.dump()
    agent.turn(
        "Add a greeting",
        agent.create("docs/greeting.txt", "hello"),
        agent.replace("src/app.txt", "one", "two"),
        agent.shell("git checkout -qb greeting && git add docs src && git commit -qm greeting"),
    )
    project.sh("echo more of mine >> notes.txt && echo idea > src/idea.txt")
    agent.turn(
        "Tidy up",
        agent.shell("rm .env link && rmdir empty && mkdir link"),
        agent.shell("sed -i s/two/three/ app.txt && chmod +x app.txt && mv app.txt main.txt", "src"),
    )
    after_two = project.dump()
    agent.turn("Start afresh", agent.shell("rm -r docs src notes.txt && git commit -qam afresh && cat missing"))
    after_three = project.dump()
    assert "src" not in after_three and after_three[".git"] != after_two[".git"]

    preview = project.ledger("undo", "--dry-run")
    assert "Start afresh" in preview and "notes.txt" in preview and "Tidy up" not in preview
    assert project.dump() == after_three
    project.ledger("undo", "--yes")
    assert project.dump() == after_two

    agent.turn("Say goodbye", agent.create("goodbye.txt", "bye"))
    notice = agent.added_to_prompt()
    assert "rm -r docs src" in notice and "sed -i" not in notice and "NOT undone" not in notice

    project.ledger("undo", "3", "--yes")
    assert (project.read("notes.txt"), project.read("src/idea.txt")) == ("mine\nmore of mine\n", "idea\n")
    project.sh("echo mine > notes.txt && rm src/idea.txt")
    assert project.dump() == at_first


def test_a_push_a_mail_and_a_file_edited_since_are_named_as_not_undone(agent, project):
    outbox = agent.connect_to_mail()
    before = project.dump()
    agent.turn(
        "Release it",
        agent.replace("src/app.txt", "one", "two"),
        agent.shell("git commit -qam release && git push -q origin main"),
        agent.send_mail("team@example.com"),
        agent.replace("notes.txt", "notes", "released"),
    )
    pushed = project.sh("git rev-parse main")
    project.sh("echo mine >> notes.txt")

    outcome = project.ledger_json("undo", "--yes", expect=Exit.NEEDS_HUMAN)
    edit, mail, push = (step for step in outcome["turns"][0]["steps"] if step["not_undone"])
    assert "notes.txt" in edit["not_undone"][0] and "team@example.com" in mail["what"] and "git push" in push["what"]
    assert project.dump() == before | {"notes.txt": (b"released\nmine\n", before["notes.txt"][1])}
    assert project.sh("git -C ../origin.git rev-parse main") == pushed
    assert outbox.read_text() == "team@example.com\n"
    cases = project.ledger("cases", "list", "--json")
    assert all(step["id"] in cases for step in (edit, mail, push))

    agent.turn("How do things stand?")
    standing, _, undone = agent.added_to_prompt().partition("Undone, newest first")
    assert all(words in standing for words in ("NOT undone", "git push", "team@example.com", "notes.txt"))
    assert "src/app.txt" in undone


def test_overlapping_and_failed_calls_are_undone_and_one_in_the_background_is_reported(agent, project):
    before = project.dump()
    # Each of the first two waits for the other, so they do overlap.
    at_once = [
        agent.shell(f"echo first >> notes.txt; touch first; {once_there_is('second')}; echo third >> notes.txt"),
        agent.shell(f"{once_there_is('first')}; echo second >> notes.txt; touch second"),
        agent.shell("echo again >> twice.txt"),
        agent.shell("echo again >> twice.txt"),
        agent.create("new.txt", "new"),
    ]
    agent.turn("Hurry", at_once, agent.replace("src/app.txt", "not there", "two"), agent.shell("rm .env"))
    assert (project.read("notes.txt"), project.read("twice.txt")) == ("notes\nfirst\nsecond\nthird\n", "again\n" * 2)
    project.ledger("undo", "--yes")
    assert project.dump() == before

    watcher = f"{once_there_is('go')}; touch built; {once_there_is('never')}"
    agent.turn("Watch", agent.in_background(watcher), agent.shell(f"touch go; {once_there_is('built')}"))
    result = project.ledger("undo", "--yes", expect=Exit.NEEDS_HUMAN).partition("Undid only part")[2]
    assert "touch built" in result and "background" in result
    assert "go" not in project.dump()


def test_a_killed_agent_rolls_nothing_back_and_its_turn_can_still_be_undone(agent, project):
    before = project.dump()
    agent.start(
        "Clean up",
        agent.replace("src/app.txt", "one", "two"),
        agent.shell(f"rm .env; {once_there_is('never')}"),
    )
    until(lambda: not (project.path / ".env").exists())
    # As in a power cut, its command and the helper process go with it.
    project.offline.kill_everything()
    project.sh("echo mine >> notes.txt")

    assert "rm .env" in project.ledger("undo", "--dry-run")
    assert project.read("src/app.txt") == "two\n"
    project.ledger("undo", "--yes")
    assert project.dump() == before | {"notes.txt": (b"notes\nmine\n", before["notes.txt"][1])}


def test_a_call_that_cannot_be_recorded_is_stopped_until_the_hooks_are_uninstalled(agent, project):
    project.sh("echo 'leave_out = [' > rollback-ledger.toml")
    agent.turn("Clean up", agent.shell("rm .env"))
    assert project.read(".env") == "KEY=only-copy\n"
    assert "rollback-ledger.toml" in json.dumps(agent.requests()[-1])

    project.ledger("hooks", "uninstall")
    agent.turn("Try again", agent.shell("rm .env"))
    assert ".env" not in project.dump()


@only(Gemini)
def test_an_edit_is_undone_where_gemini_really_made_it(agent, project):
    before = project.dump()
    agent.turn("Count", agent.replace("app.txt", "one", "two"), agent.create("link", "three"))
    assert project.read("src/app.txt") == "three\n"
    project.ledger("undo", "--yes")
    assert project.dump() == before


@only(Codex)
def test_codex_may_start_in_a_subfolder_and_patch_through_its_shell(agent, project):
    before = project.dump()
    agent.project = project.path / "src"
    patch = patch_of("*** Update File: app.txt\n*** Move to: main.txt\n@@\n-one\n+two\n*** Delete File: ../.env")
    agent.turn("Rename", agent.shell(f"apply_patch <<'END'\n{patch}\nEND"))
    assert project.read("src/main.txt") == "two\n" and ".env" not in project.dump()
    project.ledger("undo", "--yes")
    assert project.dump() == before
