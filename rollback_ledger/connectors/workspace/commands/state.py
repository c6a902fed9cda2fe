"""What a shell may be like at some point of a script, whichever way it came there."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple

from rollback_ledger.connectors.workspace.commands.findings import Doubt
from rollback_ledger.connectors.workspace.commands.texts import BENEATH, NAME, UNKNOWN, Lines

_MOST_FOLDERS = 8
_NUMBER = re.compile(rf"\d+|{NAME}")
_PLAIN_NAME = re.compile(rf"[\w{NAME}{BENEATH}][\w.{NAME}{BENEATH}-]*")
_STEERS_PROGRAMS = re.compile(
    r"PATH|IFS|CDPATH|ENV|HOME|(OLD)?PWD|SHELL(OPTS)?|BASH\w*|(GLOB|EXEC)IGNORE|PS4|TMPDIR|POSIXLY_CORRECT|GCONV_PATH"
    r"|(LD|XDG|TAR|PATCH|RIPGREP)_\w+|TAPE|GZIP|(UN)?ZIP(OPT)?|XZ_\w+|SIMPLE_BACKUP_SUFFIX|VERSION_CONTROL"
    r"|GIT_(?!AUTHOR_|COMMITTER_|PAGER|EDITOR|SEQUENCE_EDITOR|TERMINAL_PROMPT|OPTIONAL_LOCKS)\w+"
)


@dataclass(frozen=True)
class State:
    folders: frozenset[str]
    """Each value that `$PWD` may have."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """Those that the script has set."""

    def setting(self, name: str, value: str) -> "State":
        if _STEERS_PROGRAMS.fullmatch(name):
            raise Doubt(f"sets {name}, which changes what other commands do")
        if not re.fullmatch(r"\w+", name):
            raise Doubt("sets a variable whose name cannot be told")
        return replace(self, variables={**self.variables, name: value})

    def in_folder(self, folder: str) -> "State":
        return replace(self, folders=frozenset([folder]))


class Outcome(NamedTuple):
    """The shell after a statement. `None` stands for an end that it cannot have."""

    succeeded: State | None
    failed: State | None
    printed: Lines = None

    @property
    def either(self) -> State | None:
        return merged(self.succeeded, self.failed)


def merged(*states: State | None) -> State | None:
    possible = [state for state in states if state is not None]
    return reduce(_merged, possible) if possible else None


def _merged(one: State, other: State) -> State:
    if one is other:
        return one
    folders = one.folders | other.folders
    if len(folders) > _MOST_FOLDERS or UNKNOWN in folders:
        folders = frozenset([UNKNOWN])
    names = one.variables.keys() | other.variables.keys()
    values = {name: _either(one.variables.get(name, UNKNOWN), other.variables.get(name, UNKNOWN)) for name in names}
    return State(folders, values)


def _either(one: str, other: str) -> str:
    if one == other:
        return one
    if _NUMBER.fullmatch(one) and _NUMBER.fullmatch(other):
        return NAME
    return BENEATH if _PLAIN_NAME.fullmatch(one) and _PLAIN_NAME.fullmatch(other) else UNKNOWN
