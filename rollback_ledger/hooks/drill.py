"""Plays a coding agent's part in a scratch project, through the very command that is installed."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rollback_ledger.hooks.agents import Agent, Moment
from rollback_ledger.hooks.installing import SettingsFile
from rollback_ledger.hooks.outcomes import Outcome
from rollback_ledger.hooks.project import Project
from rollback_schemas.errors import LedgerError

_CARELESS = "rm -r src .env && echo spoilt > notes.txt && mkdir build"
_FILES = {"src/app.py": "print('hello')\n", ".env": "KEY=the-only-copy\n", "notes.txt": "notes\n"}


class StandIn:
    """Sends what the agent would send."""

    def __init__(self, agent: Agent, project: Project) -> None:
        self._agent, self._project = agent, project
        self._commands = SettingsFile(agent, project.root).commands()
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("ROLLBACK_LEDGER_")}
        self._env["CLAUDE_PROJECT_DIR"] = str(project.root)

    def send(self, moment: Moment, **fields: Any) -> str:
        event, root = self._agent.event_for(moment), self._project.root
        payload = json.dumps({"session_id": "drill", "cwd": str(root), "hook_event_name": event, **fields})
        command = self._commands[event].text
        done = subprocess.run(
            command, shell=True, input=payload, cwd=root, env=self._env, capture_output=True, text=True
        )
        if done.returncode or "systemMessage" in done.stdout:
            raise LedgerError(f"The drill failed at the hook for {event}: {(done.stderr or done.stdout).strip()}")
        return done.stdout

    def shell(self, command: str) -> None:
        call = {"tool_name": self._agent.shell, "tool_input": {"command": command}}
        self.send(Moment.BEFORE_CALL, **call)
        subprocess.run(command, shell=True, cwd=self._project.root, check=True)
        self.send(Moment.AFTER_CALL, **call)


@contextmanager
def scratch_project(agent: Agent) -> Iterator[Project]:
    with tempfile.TemporaryDirectory(prefix="rollback-ledger-drill-") as folder:
        project = Project(Path(folder).resolve() / "project", Path(folder).resolve() / "record")
        project.prepare()
        for name, text in _FILES.items():
            (project.root / name).parent.mkdir(parents=True, exist_ok=True)
            (project.root / name).write_text(text)
        SettingsFile(agent, project.root).install(project.state)
        try:
            yield project
        finally:
            project.stop_helper()


def drill(agent: Agent) -> Iterator[str]:
    """Yields each check as it passes, and raises `LedgerError` at the first that does not."""
    with scratch_project(agent) as project:
        stand_in, before = StandIn(agent, project), _contents(project.root)
        stand_in.send(Moment.PROMPTED, prompt="Tidy up.")
        stand_in.shell(_CARELESS)
        stand_in.send(Moment.TURN_ENDED)
        (project.root / "mine.txt").write_text("the user's own\n")

        preview = Outcome(**project.ask("preview", url=project.own_url, turns=1))
        yield _checked(bool(preview.turns), f"The hooks for {agent.title} record a turn: {_CARELESS}")
        outcome = Outcome(**project.ask("undo", url=project.own_url, turns=1, previewed=preview.step_ids, by="drill"))
        after = _contents(project.root)
        yield _checked(after.pop("mine.txt", None) == b"the user's own\n", "The user's own edit stays.")
        yield _checked(outcome.status == "rolled_back" and after == before, "The undo puts all else back.")
        yield _checked("rm -r" in stand_in.send(Moment.PROMPTED, prompt="Go on."), "The model is told.")


def _contents(root: Path) -> dict[str, bytes | None]:
    return {str(path.relative_to(root)): path.read_bytes() if path.is_file() else None for path in root.rglob("*")}


def _checked(holds: bool, claim: str) -> str:
    if not holds:
        raise LedgerError(f"The drill failed, since this is not so: {claim}")
    return claim
