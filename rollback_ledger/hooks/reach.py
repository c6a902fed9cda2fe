"""What a tool call may change, as far as can be told before it runs."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal

from rollback_ledger.connectors.workspace.commands import judge
from rollback_ledger.connectors.workspace.masking import masked
from rollback_ledger.connectors.workspace.policy import WorkspacePolicy
from rollback_ledger.hooks.payloads import Payload
from rollback_ledger.hooks.project import POLICY_FILE
from rollback_producers import disk

Kind = Literal["edit", "shell", "tool"]

IN_THE_BACKGROUND = "It went on in the background, and what it did there was not recorded."

_LONGEST_ARGUMENTS = 1_000
_OUR_OWN_COMMAND = re.compile(
    r" *rollback-ledger +(?:undo|runs|show|cases +(?:list|show)|hooks +status)(?: [\w .:=-]*)?"
)
"""An agent may be told to undo its last turn. As a step, that call would be all that it undid."""


@dataclass(frozen=True)
class Reach:
    kind: Kind
    what: str
    """The command, the files, or the tool with its arguments. Secrets are masked."""
    beyond: list[str] = field(default_factory=list)
    """A sentence for each reason why it may do more than change the project."""
    is_read_only: bool = False
    named: list[str] = field(default_factory=list)
    """The paths within the project that it names for writing."""
    names_all: bool = False
    may_remove: list[str] = field(default_factory=list)
    to_check_afterwards: list[str] = field(default_factory=list)
    digest: str | None = None
    """Of the file as an edit would leave it."""
    text_digest: str | None = None
    """Of the text that an edit means to change a part of."""

    def names(self, path: str) -> bool:
        """Also if it names a folder above the path, or something within it."""
        return any(f"{path}/".startswith(f"{one}/") or one.startswith(f"{path}/") for one in self.named)

    def may_write(self, path: str) -> bool:
        return not self.names_all or self.names(path)


def is_harmless(payload: Payload) -> bool:
    if payload.tool == payload.agent.shell:
        return _OUR_OWN_COMMAND.fullmatch(payload.command) is not None
    return "mcp_context" not in payload.fields and _matches(payload.tool, payload.agent.harmless_tools)


def reach_of(payload: Payload, policy: WorkspacePolicy, env: Mapping[str, str]) -> Reach:
    try:
        if payload.tool == payload.agent.shell and payload.command:
            reach = _of_a_command(payload, policy, env)
        elif payload.tool in payload.agent.edit_tools and payload.edited:
            reach = _of_an_edit(payload, policy)
        else:
            reach = _of_another_tool(payload, policy, env)
    except (ValueError, OSError, RecursionError) as error:
        reach = Reach("tool", f"{payload.tool} {payload.command}", [f"What it may do cannot be told: {error}."])
    beyond = [*reach.beyond, *["It was aimed at another machine."] * payload.is_remote]
    return replace(reach, what=masked(reach.what, env), beyond=[masked(reason, env) for reason in beyond])


def digest_of(path: Path) -> str | None:
    with suppress(OSError):
        return disk.digest(disk.chunks_of(path))
    return None


def digest_of_text(text: str) -> str:
    """Whatever an agent makes of line ends and byte order marks."""
    return sha256(text.lstrip("\ufeff").replace("\r\n", "\n").encode(errors="replace")).hexdigest()


def _of_a_command(payload: Payload, policy: WorkspacePolicy, env: Mapping[str, str]) -> Reach:
    judgement = judge(payload.command, root=payload.root, cwd=payload.cwd, policy=policy, env=env)
    beyond, paths = list(judgement.beyond), (*judgement.written, *judgement.may_remove)
    if payload.is_in_the_background and not judgement.is_read_only:
        beyond.append(IN_THE_BACKGROUND)
    return Reach(
        "shell",
        payload.command,
        beyond,
        is_read_only=judgement.is_read_only,
        named=_within(payload.root, paths),
        names_all=judgement.names_all_it_writes and payload.root not in paths,
        may_remove=[str(path) for path in judgement.may_remove],
        to_check_afterwards=list(judgement.to_check_afterwards),
    )


def _of_an_edit(payload: Payload, policy: WorkspacePolicy) -> Reach:
    root, paths = payload.root, payload.edited
    named = _within(root, paths)
    outside = [str(path) for path in paths if not path.is_relative_to(root) and not path.is_symlink()]
    beyond = [f"{path} is outside the project." for path in outside]
    beyond += [f"{path} is left out of the snapshots." for path in named if policy.leaves_out(path)]
    # Gemini CLI looks for another file of that name, if the one that is to be changed is not there.
    is_astray = bool(payload.arguments.get("old_string")) and not paths[-1].exists()
    digest, found = _digests(payload.arguments, paths[-1], policy.max_file_bytes) if len(paths) == 1 else (None, None)
    what = " ".join([payload.tool, *named, *outside])
    return Reach("edit", what, beyond, named=named, names_all=not is_astray, digest=digest, text_digest=found)


def _of_another_tool(payload: Payload, policy: WorkspacePolicy, env: Mapping[str, str]) -> Reach:
    tool = payload.tool
    what = f"{tool} {masked(json.dumps(payload.arguments, ensure_ascii=False), env, _LONGEST_ARGUMENTS)}"
    if _matches(tool, policy.read_only_tools):
        return Reach("tool", what, is_read_only=True)
    if _matches(tool, policy.confined_tools):
        return Reach("tool", what)
    advice = f"If it only reads, add it to `read_only_tools` in {POLICY_FILE}."
    return Reach("tool", what, [f"The tool {tool} may have acted outside the project. {advice}"])


def _digests(arguments: dict[str, Any], path: Path, max_bytes: int) -> tuple[str | None, str | None]:
    """Of the file as the edit would leave it, and of the text that it means to change a part of."""
    with suppress(OSError, KeyError, AttributeError, UnicodeError):
        if "content" in arguments:
            return sha256(arguments["content"].encode()).hexdigest(), None
        old, new = arguments["old_string"].encode(), arguments["new_string"].encode()
        if path.stat().st_size <= max_bytes:
            content = b"".join(disk.chunks_of(path))
            return sha256(content.replace(old, new)).hexdigest(), digest_of_text(content.decode())
    return None, None


def _within(root: Path, paths: Iterable[Path]) -> list[str]:
    return list(dict.fromkeys(str(path.relative_to(root)) for path in paths if root in path.parents))


def _matches(tool: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(tool, glob) for glob in globs)
