"""Programs that run another, which is then judged in their place."""

import re
from dataclasses import replace

from rollback_ledger.connectors.workspace.commands.calls import Call, Rule
from rollback_ledger.connectors.workspace.commands.find import find
from rollback_ledger.connectors.workspace.commands.findings import Doubt
from rollback_ledger.connectors.workspace.commands.options import split
from rollback_ledger.connectors.workspace.commands.state import State
from rollback_ledger.connectors.workspace.commands.texts import UNKNOWN, Lines, certain

_OF_XARGS = "-0 -r -t -x -n= -L= -P= -I= -d= --null --no-run-if-empty --verbose --max-args= --max-procs="


def _wrapper(known: str, *, own_operands: int = 0) -> Rule:
    return lambda call: call.runs(split(call.arguments, known, in_order=True).operands[own_operands:])


def _command(call: Call) -> Lines:
    options = split(call.arguments, "-v -V", in_order=True)
    if not options.given:
        raise Doubt("runs a command that cannot be told")
    return None


def _env(call: Call) -> Lines:
    words, state = split(call.arguments, "", in_order=True).operands, State(frozenset(), call.variables)
    while words and "=" in words[0]:
        name, _, value = words.pop(0).partition("=")
        state = state.setting(name, value)
    return replace(call, variables=state.variables).runs(words)


def _shell(call: Call) -> Lines:
    options = split(call.arguments, "-c -e -u -x -l -n --norc --noprofile", in_order=True)
    if options.has("-n"):
        return None
    if not options.has("-c") or not options.operands or UNKNOWN in options.operands[0]:
        raise Doubt("runs a script, which may act outside the folder")
    call.judge_script(call, options.operands[0], options.operands[1:])
    return None


def _xargs(call: Call) -> Lines:
    options = split(call.arguments, _OF_XARGS, in_order=True)
    words, inner = options.operands or ["echo"], replace(call, given=None)
    is_by_line = all(delimiter in ("\n", "\\n") for delimiter in options.values("-d"))
    lines = [certain(line) for line in call.given] if call.given is not None and is_by_line else [UNKNOWN]
    # It takes quotes and backslashes out of what it reads.
    lines = [UNKNOWN if re.search(r"""['"\\]""", line) else line for line in lines]
    if marks := options.values("-I"):
        for line in lines:
            inner.runs([word.replace(marks[-1], line.lstrip()) for word in words])
        return None
    items = lines if options.has("-0 --null -d") else " ".join(lines).split()
    # Any item may be the last of a batch, which `cp` and `mv` take for the target.
    for batch in (items, *([item, item] for item in items if options.has("-n -L --max-args"))):
        inner.runs([*words, *batch])
    return None


RULES: dict[str, Rule] = {
    **dict.fromkeys(("bash", "sh", "dash"), _shell),
    "command": _command,
    "env": _env,
    "find": find,
    "nice": _wrapper("-n="),
    "nohup": _wrapper(""),
    "stdbuf": _wrapper("-i= -o= -e="),
    "timeout": _wrapper("-k= -s= -v --foreground --preserve-status --signal= --kill-after=", own_operands=1),
    "xargs": _xargs,
}
