"""A folder whose coding agents are recorded, and the private folder that holds its record."""

import marshal
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from rollback_ledger.hooks import client
from rollback_ledger.hooks.agents import AGENTS
from rollback_ledger.hooks.installing import SettingsFile
from rollback_producers.disk import make_private_folder
from rollback_schemas.errors import InvalidInput, LedgerError

POLICY_FILE = "rollback-ledger.toml"
URL_VARIABLE = "ROLLBACK_LEDGER_URL"

_SECONDS_TO_ANSWER = 60


@dataclass(frozen=True)
class Project:
    root: Path
    state: Path

    @classmethod
    def at(cls, root: Path) -> Self:
        """Its hooks say where its record is, since the agent's environment may differ from the command's."""
        root = root.resolve()
        state = Path(client.state_folder(str(root)))
        for agent in AGENTS.values():
            with suppress(InvalidInput):
                for command in SettingsFile(agent, root).commands().values():
                    if Path(command.state).name == state.name and os.access(command.state, os.W_OK):
                        return cls(root, Path(command.state))
        return cls(root, state)

    @classmethod
    def around(cls, folder: Path) -> Self | None:
        """The nearest that has had hooks."""
        projects = map(cls.at, (folder, *folder.parents))
        return next((project for project in projects if os.access(project.state, os.W_OK)), None)

    @property
    def own_url(self) -> str:
        return f"sqlite:///{self.state / 'ledger.db'}"

    @property
    def url(self) -> str:
        """Of the ledger that the latest prompt went to. An agent's environment can name another than the project's."""
        try:
            return os.fsdecode((self.state / "url").read_bytes()) or self.own_url
        except FileNotFoundError:
            return self.own_url

    def remember(self, url: str) -> None:
        if url != self.url:
            (self.state / "url").write_bytes(b"" if url == self.own_url else os.fsencode(url))

    def prepare(self) -> None:
        if self.state.resolve().is_relative_to(self.root):
            raise InvalidInput(
                f"{self.root} cannot be a project, because its record would lie inside it, in {self.state}. "
                "Go to the project's own folder, or set XDG_STATE_HOME to a folder outside it."
            )
        make_private_folder(self.state)

    def ask(self, kind: str, *, url: str | None = None, seconds: float = _SECONDS_TO_ANSWER, **details: Any) -> Any:
        """Ask the helper process, which is started if need be."""
        from rollback_ledger.reaching.locations import locate

        url = locate(url or os.environ.get(URL_VARIABLE) or self.url).url
        env = {**os.environ, URL_VARIABLE: "" if url == self.own_url else url}
        try:
            error, answer = client.ask(str(self.root), str(self.state), env, {"kind": kind, **details}, seconds)
        except TimeoutError:
            raise LedgerError(f"The project's helper process did not answer within {seconds:g} s.") from None
        except OSError as failure:
            raise LedgerError(f"The project's record cannot be reached. {failure}") from None
        if error:
            raise LedgerError(error)
        return answer

    def helper_pid(self) -> int | None:
        """If one runs. None is started."""
        return self._tell_a_running_helper("pid")

    def stop_helper(self) -> None:
        """It answers this when it has closed the ledger."""
        self._tell_a_running_helper("stop")

    def _tell_a_running_helper(self, kind: str) -> int | None:
        with suppress(OSError):
            if answer := client.exchange(str(self.state), marshal.dumps({"kind": kind}, 4), _SECONDS_TO_ANSWER):
                return int(marshal.loads(answer))
        return None


def wake_the_helper(url: str) -> None:
    """If this is the ledger of the project here. Its helper is the worker for its steps, and ends when it is idle."""
    with suppress(OSError, LedgerError):
        if (project := Project.around(Path.cwd())) and project.url == url:
            project.ask("wake", url=url)
