"""A word is a string, with private-use characters in place of the parts that are known only once the command runs."""

import re

UNKNOWN = "\U0010ff00"
"""Any text at all."""
NAME = "\U0010ff01"
"""A number, a date, or the path of an ordinary file further down. It holds no `..`, and is not a link."""
BENEATH = "\U0010ff02"
"""The same, but it may be a link."""
OR_NOTHING = "\U0010ff03"
"""Ends a line that a command may print, or may not."""

Lines = list[str] | None
"""What a command prints, if that can be told."""

FIRST_RESERVED = 0x10FE00
_RESERVED = re.compile(f"[{chr(FIRST_RESERVED)}-{OR_NOTHING}]")


def is_literal(text: str) -> bool:
    return _RESERVED.search(text) is None


def perhaps(lines: list[str]) -> list[str]:
    return [certain(line) + OR_NOTHING for line in lines]


def certain(line: str) -> str:
    return line.replace(OR_NOTHING, "")


def shown(text: str) -> str:
    """Short, and on one line."""
    text = " ".join(_RESERVED.sub("…", certain(text)).split())
    return text if len(text) <= 200 else f"{text[:200]}…"
