"""What has been found out about a command line so far."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rollback_ledger.connectors.workspace.commands.places import Places, TooIntricate, upwards
from rollback_ledger.connectors.workspace.policy import WorkspacePolicy

_MOST_COMMANDS = 20_000


class Doubt(Exception):
    """What a command does cannot be told. The message goes after its name: "has the option -x"."""


@dataclass
class Findings:
    """The dicts are sets that keep their order."""

    places: Places
    policy: WorkspacePolicy
    env: Mapping[str, str]
    reasons: dict[str, None] = field(default_factory=dict)
    written: dict[str, None] = field(default_factory=dict)
    removed: dict[str, None] = field(default_factory=dict)
    writes_unnamed: bool = False
    to_check_afterwards: dict[str, None] = field(default_factory=dict)
    new_repositories: set[str] = field(default_factory=set)
    may_have_reconfigured_git: bool = False
    answers: dict[tuple[str, ...], str | None] = field(default_factory=dict)
    """From git, which a loop would otherwise ask again and again."""
    commands_judged: int = 0

    def add(self, reason: str) -> None:
        self.reasons[reason] = None

    def count_a_command(self) -> None:
        self.commands_judged += 1
        if self.commands_judged > _MOST_COMMANDS:
            raise TooIntricate

    def may_be_gone(self, path: str) -> bool:
        return any(folder in self.removed for folder in upwards(path))
