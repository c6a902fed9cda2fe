"""Says whether a shell command can have changed anything but the folder."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from rollback_ledger.connectors.workspace.policy import WorkspacePolicy

_READERS = {"ls", "cat", "echo", "printf", "grep", "true", "false", "sleep", "exit", "pwd"}
_WRITERS = {"rm", "mv", "cp", "mkdir", "rmdir", "touch", "chmod", "ln", "sed", "tee", "git", "cd"}


class Judgement(NamedTuple):
    beyond: tuple[str, ...]
    """A sentence for each reason why the command may do more than change the folder. With none, it is file state."""
    is_read_only: bool
    may_remove: tuple[Path, ...]
    """What it may delete, move or overwrite wholesale, as far as can be told."""
    written: tuple[Path, ...]
    """The paths that it names for writing, as far as can be told."""


def judge(command: str, *, root: Path, cwd: Path, policy: WorkspacePolicy, env: Mapping[str, str]) -> Judgement:
    """So far this knows only lists of plain commands, by their names."""
    beyond, removed, is_read_only = [], [], ">" not in command
    for part in re.split(r"&&|\|\||[;|\n]", command):
        name, *words = part.split() or ["true"]
        is_read_only &= name in _READERS
        if name not in _READERS | _WRITERS or "push" in words or re.search(r"[$`~&]|\.\.|[ >]/", part):
            beyond.append(f"`{part.strip()}` may do more than change the folder.")
        if name == "rm":
            removed += [cwd / word for word in words if not word.startswith("-")]
    return Judgement(tuple(beyond), is_read_only and not beyond, tuple(removed), ())
