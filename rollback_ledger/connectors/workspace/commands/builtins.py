"""The commands that change the shell itself."""

import os
import re
from collections.abc import Callable
from dataclasses import replace

from rollback_ledger.connectors.workspace.commands.calls import Call
from rollback_ledger.connectors.workspace.commands.findings import Doubt
from rollback_ledger.connectors.workspace.commands.options import split
from rollback_ledger.connectors.workspace.commands.state import Outcome, State
from rollback_ledger.connectors.workspace.commands.texts import UNKNOWN, is_literal, shown

_HARMLESS_SETTINGS = re.compile(r"([-+][euxvC]*(o (pipefail|errexit|nounset|xtrace|noclobber))? ?)*")


def _cd(call: Call, state: State) -> Outcome:
    (pwd,), found = state.folders, call.found
    arguments = call.arguments[call.arguments[:1] == ["--"] :]
    target = arguments[0] if len(arguments) == 1 else UNKNOWN if arguments else found.env.get("HOME", UNKNOWN)
    if target == "-":
        target = state.variables.get("OLDPWD", UNKNOWN)
    arrived = replace(state, variables={**state.variables, "OLDPWD": pwd})
    is_searched_for = bool(found.env.get("CDPATH")) and not re.match(r"/|\.\.?(/|$)", target)
    path = os.path.join(pwd, target)
    if not is_literal(path) or target.startswith("-") or is_searched_for:
        return Outcome(arrived.in_folder(UNKNOWN), state)
    # Bash takes `link/..` by its spelling, and if that leads nowhere, by where the link goes.
    folder = os.path.normpath(path)
    ends = found.places.ends_of(folder)
    is_there = all(end in found.places.new_folders or os.access(f"{end}/", os.X_OK) for end in ends)
    is_sure = is_there and not any(map(found.may_be_gone, ends)) and not re.search(r"[^./][^/]*/\.\.", target)
    folders = {folder} if is_sure else {folder, *found.places.ends_of(path)}
    return Outcome(replace(arrived, folders=frozenset(folders)), None if is_sure else state)


def _read(call: Call, state: State) -> Outcome:
    options = split(call.arguments, "-r -s -d= -p= -t= -n= -u= -a=")
    names, failed = [*options.operands, *options.values("-a")] or ["REPLY"], state
    for name in names:
        failed = failed.setting(name, UNKNOWN)
    if (
        len(names) == 1
        and call.given
        and len(call.given) == 1
        and not options.has("-n -u -a")
        and not any(options.values("-d"))
    ):
        return Outcome(state.setting(names[0], call.given[0]), failed)
    return Outcome(failed, failed)


def _set(call: Call, state: State) -> Outcome:
    if not _HARMLESS_SETTINGS.fullmatch(settings := " ".join(call.arguments)):
        raise Doubt(f"has `set {shown(settings)}`, which changes what other commands do")
    return Outcome(state, state)


def _pwd(call: Call, state: State) -> Outcome:
    return Outcome(state, state, [call.folder] if call.arguments else list(state.folders))


BUILTINS: dict[str, Callable[[Call, State], Outcome]] = {
    "cd": _cd,
    "read": _read,
    "set": _set,
    "pwd": _pwd,
    "exit": lambda call, state: Outcome(None, None),
    **dict.fromkeys(("break", "continue", "wait", "umask"), lambda call, state: Outcome(state, state)),
}
