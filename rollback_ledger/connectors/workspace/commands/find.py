"""`find`: which paths it may come up with, and what it does with them."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

from rollback_ledger.connectors.workspace.commands.calls import Call
from rollback_ledger.connectors.workspace.commands.findings import Doubt
from rollback_ledger.connectors.workspace.commands.texts import BENEATH, NAME, UNKNOWN, Lines, perhaps, shown

_BY_NAME = "-name -iname -path -ipath -wholename -regex -iregex -lname"
_WITH_A_VALUE = f"""
    {_BY_NAME} -type -xtype -maxdepth -mindepth -mtime -mmin -atime -amin -ctime -cmin -newer -newermt -size -perm -user
    -group -uid -gid -links -inum -samefile -regextype -printf
""".split()
_PLAIN = """
    ( ) ! , -not -a -and -o -or -depth -xdev -mount -daystart -empty -readable -writable -executable -true -false -prune
    -quit -ls -print -print0 -delete -follow
""".split()


@dataclass(frozen=True)
class _Selection:
    """What the tests so far say of every path that passes them."""

    ending: str = ""
    is_never_a_link: bool = False
    is_narrow: bool = False
    """If not, it may take in everything, a ledger within the folder too."""

    def after(self, test: str, value: str, *, is_required: bool) -> "_Selection":
        is_narrow = (
            self.is_narrow or test in (*_BY_NAME.split(), "-empty", "-maxdepth") or (test, value) == ("-type", "l")
        )
        ending = re.split(r"[]*?\\]", value)[-1] if test == "-name" and is_required else self.ending
        is_never_a_link = self.is_never_a_link or (is_required and test == "-type" and value in ("f", "d"))
        return _Selection(ending, is_never_a_link, is_narrow)

    def paths(self, starts: list[str]) -> list[str]:
        beneath = (NAME if self.is_never_a_link else BENEATH) + self.ending
        themselves = [start for start in starts if not self.is_narrow or (self.ending and start.endswith(self.ending))]
        return [*themselves, *(os.path.join(start, beneath) for start in starts)]


def find(call: Call) -> Lines:
    flags = list(takewhile(lambda word: word in ("-H", "-L", "-P"), call.arguments))
    starts = list(takewhile(lambda word: not word.startswith(("-", "(", "!")), call.arguments[len(flags) :]))
    expression = call.arguments[len(flags) + len(starts) :]
    if any(start.startswith(UNKNOWN) for start in starts):
        raise Doubt("has an argument that cannot be told before it runs")
    starts = [UNKNOWN] if "-L" in flags or "-follow" in expression else starts or ["."]
    printed: list[str] = []
    is_told = True
    for action, words, selection in _actions(expression):
        paths = selection.paths(starts)
        if action == "-delete":
            for path in paths:
                call.removes(path)
        elif action == "-exec":
            for path in paths:
                replace(call, given=None).runs([word.replace("{}", path) for word in words])
        else:
            printed += paths
        is_told &= action in ("-print", "-print0", "-delete")
    return perhaps(printed) if is_told else None


def _actions(expression: list[str]) -> Iterator[tuple[str, list[str], _Selection]]:
    words, selection, depth = iter(expression), _Selection(), 0
    is_negated = has_acted = has_branched = False
    for word in words:
        if word not in (*_PLAIN, *_WITH_A_VALUE, "-exec"):
            raise Doubt(f"has {shown(word)}, with which it may act outside the folder")
        value = next(words, "") if word in _WITH_A_VALUE else ""
        depth += (word == "(") - (word == ")")
        if word in ("-exec", "-delete", "-print", "-print0", "-printf", "-ls"):
            has_acted = True
            yield word, _command_among(words) if word == "-exec" else [], selection
        elif word in ("-o", "-or", ",") and not depth:
            selection, has_branched = _Selection(), True
        elif not is_negated:
            selection = selection.after(word, value, is_required=not depth)
        is_negated = word in ("!", "-not")
    if not has_acted:
        yield "-print", [], _Selection(is_narrow=selection.is_narrow) if has_branched else selection


def _command_among(words: Iterator[str]) -> list[str]:
    command: list[str] = []
    for word in words:
        if word == ";" or (word == "+" and command[-1:] == ["{}"]):
            break
        command.append(word)
    return command
