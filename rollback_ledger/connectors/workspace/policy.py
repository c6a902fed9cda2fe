"""What a workspace leaves out, its size limits, and the commands and tools that its owner vouches for."""

import os
import re
import shlex
from dataclasses import dataclass, fields
from fnmatch import translate
from functools import lru_cache
from pathlib import Path
from typing import Any

from rollback_ledger.tools.tags import one_of
from rollback_ledger.user_files.text import parse_toml
from rollback_schemas.errors import InvalidInput

_LIMITS = ("max_file_bytes", "max_total_bytes", "max_files")
_LISTS = ("leave_out", "read_only", "confined", "read_only_tools", "confined_tools")
_MAX_POLICY_BYTES = 1 << 20


@dataclass(frozen=True)
class WorkspacePolicy:
    leave_out: tuple[str, ...] = ("node_modules", ".venv", ".tox", ".nox")
    """Names or globs. One with a slash is a path from the top of the folder; any other matches at every depth."""
    max_file_bytes: int = 100 << 20
    max_total_bytes: int = 5 << 30
    max_files: int = 500_000
    read_only: tuple[str, ...] = ()
    """More commands that change nothing, by their leading words: "make lint"."""
    confined: tuple[str, ...] = ()
    """More commands that change only the folder: "ruff format"."""
    read_only_tools: tuple[str, ...] = ()
    """Globs over the names of a coding agent's tools, such as those of MCP servers."""
    confined_tools: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for key in _LISTS:
            object.__setattr__(self, key, _texts(key, getattr(self, key)))
        for key in _LIMITS:
            if type(limit := getattr(self, key)) is not int or limit < 1:
                raise InvalidInput(f"`{key}` must be a whole number above 0, with no quotes or unit, not {limit!r}.")
        for pattern in self.leave_out:
            _check_pattern(pattern)
        for key in ("read_only", "confined"):
            for command in getattr(self, key):
                _check_command(key, command)
        for reading, confined in (("read_only", "confined"), ("read_only_tools", "confined_tools")):
            if both := set(getattr(self, reading)) & set(getattr(self, confined)):
                raise InvalidInput(f"{min(both)!r} is in both `{reading}` and `{confined}`. Keep one.")

    def leaves_out(self, relative_path: str) -> bool:
        """Whether this path, or a folder above it, is left out."""
        any_name, anchored = _matchers(self.leave_out)
        names = relative_path.split("/")
        if any(len(names) >= len(path) and all(map(re.match, path, names)) for path in anchored):
            return True
        # `logs` or `*.pack` is not meant for git's own files, nor `node_modules` for a branch.
        return any(map(any_name.match, names[: names.index(".git") + 1] if ".git" in names else names))


def load_policy(path: str | os.PathLike[str]) -> WorkspacePolicy:
    """Read a TOML file. Its keys are the policy's fields, and `also_leave_out`, which adds to `leave_out`."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(_MAX_POLICY_BYTES + 1)
        if len(content) > _MAX_POLICY_BYTES:
            raise ValueError("it is larger than 1 MiB")
        return _policy_from(parse_toml(content))
    except (OSError, ValueError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error)
        raise InvalidInput(f"The workspace policy {path} cannot be used: {cause}") from error


def _policy_from(table: dict[str, Any]) -> WorkspacePolicy:
    keys = [*(field.name for field in fields(WorkspacePolicy)), "also_leave_out"]
    values: dict[str, Any] = {}
    for written, value in table.items():
        if isinstance(value, dict):
            raise ValueError(f"its keys go at the top of the file, not under [{written}]")
        if (key := one_of(written, keys, "key")) in values:
            raise ValueError(f"`{key}` is given twice")
        values[key] = value
    more = _texts("also_leave_out", values.pop("also_leave_out", ()))
    values["leave_out"] = _texts("leave_out", values.get("leave_out", WorkspacePolicy.leave_out)) + more
    return WorkspacePolicy(**values)


def _texts(key: str, value: object) -> tuple[str, ...]:
    if not isinstance(value, list | tuple | set | frozenset):
        example = f'["{value}"]' if isinstance(value, str) else '["a", "b"]'
        raise InvalidInput(f"`{key}` must be a list, such as {example}, not {value!r}.")
    for item in value:
        if not isinstance(item, str) or not item.strip():
            raise InvalidInput(f"Each entry of `{key}` must be text that is not empty, not {item!r}.")
    return tuple(item.strip() for item in value)


def _check_pattern(pattern: str) -> None:
    names = _names(pattern)
    if not names or ".." in names or pattern.startswith("~/") or not "".join(names).strip("*"):
        raise InvalidInput(f"`leave_out` takes names and paths within the folder, not {pattern!r}.")
    is_deep = "**" in "/".join(names) or (pattern.startswith("**/") and len(names) > 1)
    if is_deep or pattern.startswith("!") or "\\" in pattern:
        raise InvalidInput(
            f"`leave_out` has no `!`, backslashes or `**` within a path, so {pattern!r} is refused."
            ' Write a name, such as "target" or "*.log", or a path, such as "packages/*/dist".'
        )


def _check_command(key: str, command: str) -> None:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InvalidInput(f"`{key}` has {command!r}, which cannot be split into words: {error}.") from error
    if re.search(r"[|&;<>()`$*\n]", command) or "=" in words[0]:
        raise InvalidInput(
            f'`{key}` takes the leading words of one command, such as "make lint", not {command!r}.'
            " Any arguments may follow those words, so it needs no wildcard."
        )


def _names(pattern: str) -> list[str]:
    return [name for name in pattern.removeprefix("**/").removesuffix("/**").split("/") if name not in ("", ".")]


@lru_cache(maxsize=64)
def _matchers(patterns: tuple[str, ...]) -> tuple[re.Pattern[str], list[list[re.Pattern[str]]]]:
    anywhere, anchored = [], []
    for pattern in patterns:
        globs = [translate(name) for name in _names(pattern)]
        if len(globs) > 1 or pattern.startswith(("/", "./")):
            anchored.append([re.compile(glob) for glob in globs])
        else:
            anywhere += globs
    return re.compile("|".join(anywhere) or "(?!)"), anchored
