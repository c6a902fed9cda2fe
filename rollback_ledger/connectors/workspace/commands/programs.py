"""Finds the rule for a program, or the policy's word for it."""

import os
import re
import shlex
import shutil
from dataclasses import replace

from rollback_ledger.connectors.workspace.commands import archives, editors, git, readers, runners, writers
from rollback_ledger.connectors.workspace.commands.calls import Call, Rule
from rollback_ledger.connectors.workspace.commands.findings import Doubt
from rollback_ledger.connectors.workspace.commands.places import is_within
from rollback_ledger.connectors.workspace.commands.texts import UNKNOWN, Lines, shown

RULES: dict[str, Rule] = readers.RULES | writers.RULES | editors.RULES | archives.RULES | runners.RULES | git.RULES

_OF_THE_SYSTEM = re.compile(r"^(/usr)?/bin/")


def judge(call: Call) -> Lines:
    call.found.count_a_command()
    policy, words = call.found.policy, [call.name, *call.arguments]
    is_confined = _is_among(words, policy.confined)
    if is_confined or _is_among(words, policy.read_only):
        call = replace(call, is_vouched_for=True)
    try:
        return _rule_for(call)(call)
    except Doubt as doubt:
        if not call.is_vouched_for:
            call.found.add(f"`{shown(call.name)}` {doubt}.")
        elif not _is_among(words, policy.read_only):
            _check_a_confined_call(call)
        return None


def _is_among(words: list[str], commands: tuple[str, ...]) -> bool:
    return any(words[: len(leading)] == leading for leading in map(shlex.split, commands))


def _rule_for(call: Call) -> Rule:
    name, found = _OF_THE_SYSTEM.sub("", call.name), call.found
    if name not in RULES:
        raise Doubt("may act outside the folder. If it does not, add it to the policy's `confined` or `read_only`")
    if name == call.name:
        if f"BASH_FUNC_{name}%%" in found.env:
            raise Doubt("is a function from the environment")
        folders = map(call.absolute, found.env.get("PATH", os.defpath).split(":"))
        own = [folder for folder in folders if is_within(found.places.real(folder), found.places.root)]
        is_made = any(os.path.normpath(f"{folder}/{name}") in found.written for folder in own)
        if is_made or shutil.which(name, path=":".join(own)):
            raise Doubt("may be the folder's own program of that name, which is on the PATH")
    return RULES[name]


def _check_a_confined_call(call: Call) -> None:
    """A formatter keeps to the folder only while it is not pointed elsewhere."""
    call.writes_beneath(".")
    for argument in call.arguments:
        path = re.sub(r"^(--?[\w-]+=|\w+=|-\w(?=[./]))", "", argument)
        is_a_path = "\n" not in path and os.path.lexists(call.absolute(path.lstrip("/").partition("/")[0]))
        is_a_path |= path.startswith("/") and os.path.lexists("/" + path.split("/")[1])
        if (is_a_path or UNKNOWN in path) and path != "/dev/null":
            call.place_of(path, follows=True)
