"""Splits arguments as GNU programs do. Unlike `getopt`, it knows optional values, and words that cannot be told."""

from dataclasses import dataclass, field
from functools import cache

from rollback_ledger.connectors.workspace.commands.findings import Doubt
from rollback_ledger.connectors.workspace.commands.texts import UNKNOWN, shown


@dataclass
class Options:
    given: list[tuple[str, str]] = field(default_factory=list)
    operands: list[str] = field(default_factory=list)

    def has(self, names: str) -> bool:
        return bool(self.values(names))

    def values(self, names: str) -> list[str]:
        wanted = names.split()
        return [value for name, value in self.given if name in wanted]

    def refuse(self, names: str) -> None:
        """These options, and a long one however it is cut short."""
        for name, _ in self.given:
            if any(name == one or (name.startswith("--") and one.startswith(name)) for one in names.split()):
                raise _not_known(name)


def split(arguments: list[str], known: str, *, allows_others: bool = False, in_order: bool = False) -> Options:
    """`known` is like "-r -t= -i? --force": `=` takes a value, and `?` may have one attached.

    With `in_order`, the first operand ends the options, as for a program that runs another.
    """
    options, kinds, words = Options(), _kinds(known), iter(arguments)

    def kind_of(name: str) -> str:
        if UNKNOWN in name or (name not in kinds and not allows_others):
            raise _not_known(name)
        return kinds.get(name, "")

    for word in words:
        if word == "--":
            break
        if word.startswith(UNKNOWN):
            raise Doubt("has an argument that cannot be told before it runs")
        if word.startswith("--"):
            name, is_attached, value = word.partition("=")
            options.given.append((name, next(words, "") if kind_of(name) == "=" and not is_attached else value))
        elif word.startswith("-") and word != "-":
            for position, letter in enumerate(word[1:], 2):
                kind, rest = kind_of(f"-{letter}"), word[position:]
                options.given.append((f"-{letter}", kind and (rest or (next(words, "") if kind == "=" else ""))))
                if kind:
                    break
        else:
            options.operands.append(word)
            if in_order:
                break
    options.operands += words
    return options


@cache
def _kinds(known: str) -> dict[str, str]:
    return {option.rstrip("=?"): option[len(option.rstrip("=?")) :] for option in known.split()}


def _not_known(name: str) -> Doubt:
    return Doubt(f"has the option {shown(name)}, with which it may act outside the folder")
