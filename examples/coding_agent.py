"""Plays Claude Code's part in a scratch project, and undoes its turn. No agent need be installed.

python examples/coding_agent.py
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

CARELESS = "rm -rf drafts .env && echo 'All tidy.' > README.md"


def rollback_ledger(*arguments: str) -> None:
    print(f"\n$ rollback-ledger {' '.join(arguments)}", flush=True)
    subprocess.run([sys.executable, "-m", "rollback_ledger", *arguments], check=True)


def hook(event: str, **fields: object) -> str:
    """Do as Claude Code does: run the command from its settings, with JSON on standard input."""
    settings = json.loads(Path(".claude/settings.json").read_text())
    command = settings["hooks"][event][0]["hooks"][0]["command"]
    payload = json.dumps({"session_id": "example", "cwd": str(Path.cwd()), "hook_event_name": event, **fields})
    return subprocess.run(command, shell=True, input=payload, stdout=subprocess.PIPE, text=True, check=True).stdout


def show(heading: str) -> None:
    names = sorted(str(path) for path in Path().rglob("*") if path.is_file() and path.parts[0] != ".claude")
    print(f"\n{heading}: {', '.join(names)}", flush=True)


def play() -> None:
    Path("drafts").mkdir()
    for name in ("README.md", ".env", "drafts/plan.md"):
        Path(name).write_text("The only copy.\n")
    rollback_ledger("hooks", "install", "claude-code")
    show("Before")

    call = {"tool_name": "Bash", "tool_input": {"command": CARELESS}, "tool_use_id": "toolu_1"}
    hook("UserPromptSubmit", prompt="Tidy this folder up.")
    hook("PreToolUse", **call)
    subprocess.run(CARELESS, shell=True, check=True)
    hook("PostToolUse", **call)
    hook("Stop")
    Path("mine.txt").write_text("The user wrote this after the turn.\n")
    show("After the agent's turn, and an edit of the user's own")

    rollback_ledger("undo", "--yes")
    show("After the undo")
    answer = json.loads(hook("UserPromptSubmit", prompt="Try again, and ask before you delete."))
    print(f"\nThe model is told:\n{answer['hookSpecificOutput']['additionalContext']}")
    rollback_ledger("hooks", "uninstall")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch, "project")
        project.mkdir()
        os.chdir(project)
        os.environ.update(XDG_STATE_HOME=f"{scratch}/state", CLAUDE_PROJECT_DIR=str(project), ROLLBACK_LEDGER_URL="")
        play()
