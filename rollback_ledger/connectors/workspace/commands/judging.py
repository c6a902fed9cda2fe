"""The judgement of a whole command line."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from rollback_ledger.connectors.workspace.commands.findings import Doubt, Findings
from rollback_ledger.connectors.workspace.commands.places import Places, TooIntricate
from rollback_ledger.connectors.workspace.commands.shell import Shell
from rollback_ledger.connectors.workspace.commands.state import State
from rollback_ledger.connectors.workspace.commands.texts import is_literal
from rollback_ledger.connectors.workspace.policy import WorkspacePolicy

_MOST_REASONS = 5


class Judgement(NamedTuple):
    beyond: tuple[str, ...]
    """A sentence for each reason why the command may do more than change the folder. With none, it is file state."""
    is_read_only: bool
    may_remove: tuple[Path, ...]
    """What it may delete or move away, as far as can be told."""
    written: tuple[Path, ...]
    """The paths that it names for writing."""
    names_all_it_writes: bool
    """Every change that it makes lies at or under one of those paths."""
    to_check_afterwards: tuple[str, ...]
    """For `led_outside`: paths that it uses after it has brought in files, any of which may be a link."""


def judge(command: str, *, root: Path, cwd: Path, policy: WorkspacePolicy, env: Mapping[str, str]) -> Judgement:
    """Reads the folder as it stands, and runs no part of the command. `root` has no links in it."""
    found = Findings(Places(str(root)), policy, env)
    try:
        if not is_literal(command):
            raise Doubt("has characters that cannot be judged")
        if env.get("BASH_ENV"):
            found.add("Bash first runs the script that BASH_ENV names.")
        Shell(found).run_script(command, State(frozenset([os.path.realpath(cwd)])))
    except Doubt as doubt:
        found.add(f"The command {doubt}.")
    except (TooIntricate, RecursionError, ValueError):
        found.add("The command is too intricate to be judged.")
    return Judgement(
        tuple(found.reasons)[:_MOST_REASONS],
        is_read_only=not (found.reasons or found.written or found.removed or found.writes_unnamed),
        may_remove=tuple(map(Path, found.removed)),
        written=tuple(map(Path, found.written)),
        names_all_it_writes=not (found.reasons or found.writes_unnamed),
        to_check_afterwards=tuple(found.to_check_afterwards),
    )


def led_outside(root: Path, paths: Iterable[str]) -> list[str]:
    """More reasons, once the command has run."""
    outside = [path for path in paths if not Path(os.path.realpath(path)).is_relative_to(root)]
    return [f"It wrote through {path}, which now leads outside the folder." for path in outside[:_MOST_REASONS]]
