"""`hooks install`, `uninstall`, `status` and `drill`, and how the other commands find a project's ledger."""

import os
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rollback_ledger.cli.common import Json, print_json, print_table, say
from rollback_schemas.errors import InvalidInput

if TYPE_CHECKING:
    from rollback_ledger.hooks.installing import SettingsFile
    from rollback_ledger.hooks.project import Project

commands = typer.Typer(name="hooks", help="Record a coding agent's work in this project.", no_args_is_help=True)

APPS_LEDGER = Path(".rollback-ledger/ledger.db")

_ABOUT_AN_APPS_LEDGER = ("demo", "hooks", "import", "mcp-proxy", "poller", "undo", "worker")
"""These keep the default that `Ledger` has, or find the project for themselves."""


class AgentName(StrEnum):
    CLAUDE_CODE = "claude-code"
    CODEX = "codex"
    GEMINI = "gemini"


Agent = Annotated[AgentName, typer.Argument(case_sensitive=False)]


@commands.command()
def install(agent: Agent) -> None:
    """Add the hooks to the agent's settings in this folder. All that is there is kept."""
    from rollback_ledger.hooks.agents import AGENTS
    from rollback_ledger.hooks.installing import SettingsFile
    from rollback_ledger.hooks.project import Project

    project = Project.at(Path.cwd())
    settings = SettingsFile(AGENTS[agent], project.root)
    are_disabled = settings.disables_hooks()
    project.prepare()
    say(f"{'Added the hooks to' if settings.install(project.state) else 'The hooks are already in'} {settings.path}.")
    if are_disabled:
        say("That file turns all hooks off, so nothing is recorded until you change it.")
    say(settings.agent.after_installing)
    say("Then `rollback-ledger undo` rewinds its last turn.")


@commands.command()
def uninstall(
    agent: Annotated[AgentName | None, typer.Argument(case_sensitive=False, help="Default: all of them.")] = None,
) -> None:
    """Take the hooks out of the project's settings. What they have recorded is kept, and can still be undone."""
    from rollback_ledger.hooks.agents import AGENTS
    from rollback_ledger.hooks.installing import SettingsFile
    from rollback_ledger.hooks.project import Project

    project = Project.around(Path.cwd()) or Project.at(Path.cwd())
    files = [SettingsFile(AGENTS[name], project.root) for name in ([agent] if agent else AgentName)]
    changed = [settings.path for settings in files if settings.uninstall(project.state)]
    for path in changed:
        say(f"Took the hooks out of {path}.")
    if not changed:
        say(f"There are no such hooks in {project.root}.")
    elif project.state.exists():
        project.stop_helper()
        say(f"The ledger and the snapshots stay in {project.state}. Delete that folder when you no longer need them.")


@commands.command()
def status(as_json: Json = False) -> None:
    """Show which agents have the hooks, and where the record is."""
    from rollback_ledger.hooks.agents import AGENTS
    from rollback_ledger.hooks.client import MISSED
    from rollback_ledger.hooks.installing import SettingsFile
    from rollback_ledger.hooks.project import POLICY_FILE, URL_VARIABLE, Project

    project = Project.around(Path.cwd()) or Project.at(Path.cwd())
    policy = project.root / POLICY_FILE
    agents = {name: _state_of(SettingsFile(agent, project.root)) for name, agent in AGENTS.items()}
    facts = {
        "project": str(project.root),
        "record": str(project.state),
        "url": os.environ.get(URL_VARIABLE) or project.url,
        "policy": str(policy) if policy.exists() else None,
        "helper_pid": project.helper_pid(),
        "missed_hooks": len(list((project.state / MISSED).glob("*.hook"))),
    }
    if as_json:
        print_json({**facts, "agents": agents})
        return
    print_table(["agent", "hooks"], agents.items())
    say()
    for name, value in facts.items():
        say(f"{name.replace('_', ' ')}: {'none' if value is None else value}")


@commands.command()
def drill(agent: Agent) -> None:
    """Play a turn through the hooks in a scratch project, undo it, and compare. It needs no agent."""
    from rollback_ledger.hooks.agents import AGENTS
    from rollback_ledger.hooks.drill import drill

    for passed in drill(AGENTS[agent]):
        say(f"ok  {passed}")
    say("The drill passed.")


def project_here() -> "Project":
    from rollback_ledger.hooks.project import Project

    try:
        here = Path.cwd()
    except FileNotFoundError:
        raise InvalidInput("This folder has been deleted. Make it again, `cd` to it, and then undo.") from None
    if (project := Project.around(here)) is None:
        raise InvalidInput(
            f"No coding agent has been recorded in {here}, or in a folder above it. "
            "Go to the project, or begin with `rollback-ledger hooks install claude-code`, `codex` or `gemini`."
        )
    return project


def default_to_the_projects_ledger(command: str | None) -> None:
    """Unless a ledger is named, or this folder has one where `Ledger` puts it."""
    from rollback_ledger.hooks.project import URL_VARIABLE, Project

    if command in _ABOUT_AN_APPS_LEDGER or os.environ.get(URL_VARIABLE) or APPS_LEDGER.exists():
        return
    with suppress(OSError):
        if project := Project.around(Path.cwd()):
            os.environ[URL_VARIABLE] = project.url


def _state_of(settings: "SettingsFile") -> str:
    try:
        installed = settings.commands()
    except InvalidInput as error:
        return str(error)
    if not installed:
        return "not installed"
    if settings.disables_hooks():
        return "installed, but the settings turn all hooks off"
    if installed.keys() != settings.agent.events.keys() or not all(each.can_run for each in installed.values()):
        return "broken: install them again"
    return "installed"
