"""Brace and file name expansion. Quoted characters are hidden from both until they are done."""

import glob
import os
import re
from fnmatch import fnmatchcase

from rollback_ledger.connectors.workspace.commands.findings import Findings
from rollback_ledger.connectors.workspace.commands.texts import BENEATH, FIRST_RESERVED, NAME, UNKNOWN, is_literal

_OF_BRACES, _OF_GLOBS, _SPACES = "{},~", "*?[]", " \t\n"
_HIDDEN = {ord(character): FIRST_RESERVED + ord(character) for character in _OF_BRACES + _OF_GLOBS + _SPACES}
_HIDDEN_FROM_BRACES = {ord(character): _HIDDEN[ord(character)] for character in _OF_BRACES}
_REVEALED = {hidden: code for code, hidden in _HIDDEN.items()}
_AS_A_GLOB = {hidden: glob.escape(chr(code)) for code, hidden in _HIDDEN.items()}
_BRACES = re.compile(r"\{(?:([^{},]*,[^{}]*)|(-?\d+\.\.-?\d+|[a-z]\.\.[a-z]|[A-Z]\.\.[A-Z])(?:\.\.-?\d+)?)\}")
_GLOB = re.compile(r"[*?]|\[.+\]")
_CLASS = re.compile(r"\[[^][]*(\[:\w+:\][^][]*)+\]")
_MOST_WORDS = 1_000
_LONGEST_WITH_BRACES = 10_000


def quoted(text: str) -> str:
    return text.translate(_HIDDEN)


def substituted(text: str) -> str:
    """The value of an unquoted variable is split and matched with files, but its braces are plain."""
    return text.translate(_HIDDEN_FROM_BRACES)


def revealed(text: str) -> str:
    return text.translate(_REVEALED)


def as_a_glob(text: str) -> str:
    return _CLASS.sub("?", text).replace("[^", "[!").translate(_AS_A_GLOB)


def without_braces(text: str) -> list[str]:
    done: list[str] = []
    pending = [text]
    while pending:
        if len(done) + len(pending) > _MOST_WORDS or ("{" in text and len(text) > _LONGEST_WITH_BRACES):
            return [UNKNOWN]
        if (braces := _BRACES.search(word := pending.pop())) is None:
            done.append(word)
        else:
            choices = [NAME] if braces[1] is None else braces[1].split(",")
            pending += [word[: braces.start()] + choice + word[braces.end() :] for choice in reversed(choices)]
    return done


def matches(word: str, folder: str, found: Findings) -> list[str]:
    """The files that it stands for: those that are there, and those that the command has made by then."""
    if not _GLOB.search(word) or UNKNOWN in word:
        return [revealed(word)]
    if UNKNOWN in folder and not word.startswith("/"):
        return [UNKNOWN]
    pattern = as_a_glob(word)
    if not is_literal(pattern):
        return [revealed(_GLOB.sub(BENEATH, word))]
    paths = set(glob.glob(pattern, root_dir=folder))
    above, last = os.path.split(pattern)
    # Before bash 5.2, `.*` takes in the folder above.
    if last.startswith(".") and fnmatchcase("..", last):
        paths.add(os.path.join(above, ".."))
    base = "" if word.startswith("/") else f"{folder}/"
    paths.update(_made(pattern, base, found))
    # What the command unpacks or removes first changes what matches, and zsh goes to any depth for `**`.
    found.writes_unnamed |= found.places.may_have_new_links or (bool(found.written) and "**" in pattern)
    found.writes_unnamed |= bool(found.removed) and any(found.may_be_gone(base + path) for path in paths)
    return sorted(paths) or [revealed(word)]


def _made(pattern: str, base: str, found: Findings) -> list[str]:
    """A path that the command has written may match the first parts of the pattern, and hold the rest."""
    parts = os.path.normpath(glob.escape(base) + pattern).split("/")
    made, dot = [], "./" * pattern.startswith("./")
    for path in found.written:
        names = path.split("/")
        is_hidden = any(name.startswith(".") > part.startswith(".") for name, part in zip(names, parts, strict=False))
        is_a_match = len(names) <= len(parts) and all(map(fnmatchcase, names, parts)) and not is_hidden
        rest = parts[len(names) :]
        if is_a_match and not any(map(_GLOB.search, rest)):
            made.append("/".join([path.removeprefix(base), *rest]))
        elif is_a_match and not os.path.isdir(path):
            made.append("/".join([path.removeprefix(base), *(_GLOB.sub(NAME, part) for part in rest)]))
    return [path if path.startswith("/") else dot + path for path in made]
