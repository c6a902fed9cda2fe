"""Expands the words of a command as bash would, as far as that can be told beforehand."""

import os
import re
from collections.abc import Callable
from fnmatch import fnmatchcase

from tree_sitter import Node

from rollback_ledger.connectors.workspace.commands import patterns
from rollback_ledger.connectors.workspace.commands.findings import Findings
from rollback_ledger.connectors.workspace.commands.patterns import quoted, revealed, substituted
from rollback_ledger.connectors.workspace.commands.state import State
from rollback_ledger.connectors.workspace.commands.syntax import descendants, text_of
from rollback_ledger.connectors.workspace.commands.texts import (
    BENEATH,
    NAME,
    OR_NOTHING,
    UNKNOWN,
    Lines,
    certain,
    is_literal,
)

_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_VARIABLES = ("simple_expansion", "expansion")
_NUMBERS = ("RANDOM", "SECONDS", "EPOCHSECONDS", "BASHPID", "PPID", "UID", "$", "?", "#", "!")
_SET_BY_BASH = ("_", "OLDPWD", "SHLVL")
_VARIABLE = re.compile(r"\$\{?(\w+|[$?#!])\}?")
_TRIMMED = re.compile(r"\$\{(\w+)(%%?|##?)([\w./*?-]+)\}")
_REPLACED = re.compile(r"\$\{(\w+)/(/?)([\w. -]+)/([\w. -]*)\}")
_WITH_A_DEFAULT = re.compile(r"\$\{(\w+):[-?].*\}")
_ASSIGNS = re.compile(r"(?<![=!<>])=(?!=)|<<=|>>=|\+\+|--")
_HANGS_ON_A_GUESS = re.compile(OR_NOTHING + "[/" + quoted("\n") + "]")
"""As in `$(find …)/x`, which is `/x` if nothing is found, or in a quoted list that may come to any one of its lines."""
_LONGEST_VALUE = 100_000


class Words:
    """For a shell in one folder. An expansion can set a variable, so `state` is read again afterwards."""

    def __init__(self, state: State, found: Findings, run: Callable[[Node, State], Lines]) -> None:
        self.state, self._found, self._run = state, found, run
        (self._pwd,) = state.folders
        self.folder = self._pwd if UNKNOWN in self._pwd else found.places.real(self._pwd)

    def fields(self, nodes: list[Node]) -> list[str]:
        return [field for node in nodes for field in self._fields(node)]

    def value(self, node: Node | None) -> str:
        """Of an assignment, which is neither split nor matched with files."""
        value = "" if node is None else revealed(self._with_home(self._text(node)))
        return value if len(value) < _LONGEST_VALUE else UNKNOWN

    def look_through(self, top: Node) -> None:
        """For text whose value does not matter, but which may run commands or set variables."""
        pending = [top]
        while pending:
            node = pending.pop()
            if node.type in _SUBSTITUTIONS:
                self._run(node, self.state)
                continue
            if node.type in ("arithmetic_expansion", "subscript") or (node.children and node.children[0].type == "(("):
                self.calculate(node)
            elif node.type == "expansion" and (assigned := re.match(r"\$\{(\w+):?=", text_of(node))):
                self.state = self.state.setting(assigned[1], UNKNOWN)
            pending += reversed(node.children)

    def calculate(self, node: Node) -> None:
        if _ASSIGNS.search(text_of(node)):
            for name in (text_of(one) for one in descendants(node) if one.type in ("variable_name", "word")):
                was_a_number = re.fullmatch(rf"\d+|{NAME}", self.variable(name)) or re.match(
                    rf"\W*{re.escape(name)} ?=[^=]", text_of(node)
                )
                self.state = self.state.setting(name, NAME if was_a_number else UNKNOWN)

    def variable(self, name: str) -> str:
        if name == "PWD":
            return self._pwd
        if name in self.state.variables:
            return self.state.variables[name]
        # One that is not in the environment may still be set, by a profile.
        return NAME if name in _NUMBERS else UNKNOWN if name in _SET_BY_BASH else self._found.env.get(name, UNKNOWN)

    def _fields(self, node: Node) -> list[str]:
        fields = []
        for word in patterns.without_braces(self._text(node)):
            word = UNKNOWN if _HANGS_ON_A_GUESS.search(word) else certain(self._with_home(word))
            parts = [part for part in re.split(r"[ \t\n]+", word) if part]
            for part in parts or [""] * any(mark in text_of(node) for mark in "'\""):
                fields += patterns.matches(part, self.folder, self._found)
        return fields

    def _with_home(self, word: str) -> str:
        """Bash also does this after the `=` of an argument such as `of=~/file`."""
        if (tilde := re.match(r"(\w+=)?~([^/]*)", word)) is None:
            return word
        return (tilde[1] or "") + (UNKNOWN if tilde[2] else quoted(self.variable("HOME"))) + word[tilde.end() :]

    def _text(self, node: Node) -> str:
        """With what is quoted hidden from the expansions that follow."""
        text = text_of(node)
        match node.type:
            case "word" | "number" | "brace_expression" | "variable_name" | "==" | "=~" | "$" if "$(" not in text:
                return re.sub(r"\\(.)", lambda escape: quoted(escape[1].strip("\n")), text, flags=re.DOTALL)
            case "raw_string":
                return quoted(text[1:-1])
            case "string":
                return quoted(self._string(node))
            case "concatenation" | "command_name":
                if any(child.type == "$" for child in node.children[:-1]):
                    self.look_through(node)
                    return UNKNOWN
                return "".join(map(self._text, node.children))
            case "ansi_c_string" if re.fullmatch(r"([^\\]|\\[nt])*", text):
                return quoted(text[2:-1].replace("\\n", "\n").replace("\\t", "\t"))
            case "process_substitution":
                self._run(node, self.state)
                return "/dev/fd/63"
        # Unquoted, a value that cannot be told may be several words.
        return substituted(self._expansion(node)).replace(UNKNOWN, f"{UNKNOWN} {UNKNOWN}")

    def _string(self, node: Node) -> str:
        source, parts, position = node.text or b"", [], 1

        def literal(end: int) -> str:
            text = os.fsdecode(source[position:end])
            if re.search(r"\$[\w{(]", re.sub(r"\\.", "", text)):
                return UNKNOWN
            return re.sub(r'\\([$`"\\])|\\\n', lambda escape: escape[1] or "", text)

        for child in (child for child in node.named_children if child.type != "string_content"):
            # The tree can begin an expansion with the space before it.
            start = child.end_byte - len((child.text or b"").lstrip()) - node.start_byte
            parts += [literal(start), self._expansion(child)]
            position = child.end_byte - node.start_byte
        return "".join([*parts, literal(-1)])

    def _expansion(self, node: Node) -> str:
        if node.type == "command_substitution":
            lines = self._run(node, self.state)
            return UNKNOWN if lines is None else "\n".join(lines)
        self.look_through(node)
        if node.type == "arithmetic_expansion":
            return NAME
        return self._parameter(text_of(node).lstrip()) if node.type in _VARIABLES else UNKNOWN

    def _parameter(self, text: str) -> str:
        if plain := _VARIABLE.fullmatch(text):
            return self.variable(plain[1])
        form = _TRIMMED.fullmatch(text) or _REPLACED.fullmatch(text) or _WITH_A_DEFAULT.fullmatch(text)
        value = UNKNOWN if form is None else self.variable(form[1])
        if form is None or not value or UNKNOWN in value or OR_NOTHING in value or len(value) > 1_000:
            return UNKNOWN
        if form.re is _WITH_A_DEFAULT:
            return value
        if form.re is _REPLACED:
            changed = value.replace(form[3], form[4], -1 if form[2] else 1)
            return (
                changed
                if is_literal(value)
                else UNKNOWN
                if "." in form[4] or not form[4]
                else changed.replace(NAME, BENEATH)
            )
        return _trimmed(value, form[2], form[3])


def _trimmed(value: str, operator: str, pattern: str) -> str:
    is_from_the_end, is_greedy = operator[0] == "%", len(operator) == 2
    if not is_literal(value) and not is_from_the_end:
        return BENEATH if (operator, pattern) == ("##", "*/") else UNKNOWN
    for length in sorted(range(len(value) + 1), reverse=is_greedy):
        cut = len(value) - length if is_from_the_end else length
        kept, dropped = (value[:cut], value[cut:]) if is_from_the_end else (value[cut:], value[:cut])
        if fnmatchcase(dropped, pattern):
            return kept.replace(NAME, BENEATH)
    return value.replace(NAME, BENEATH)
