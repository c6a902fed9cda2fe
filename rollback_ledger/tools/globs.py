"""Shell-style patterns for tool names."""

import re
import string
from fnmatch import fnmatchcase
from functools import cache

_TOKEN = re.compile(r"\[!?\]?[^\]]*\]|.", re.DOTALL)


def is_glob(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


def common_name(one: str, other: str) -> str | None:
    """A name that both patterns match, if there is any."""
    left, right = _TOKEN.findall(one), _TOKEN.findall(other)
    alphabet = string.ascii_letters + one + other + string.printable

    @cache
    def rest(i: int, j: int) -> str | None:
        a, b = left[i] if i < len(left) else "", right[j] if j < len(right) else ""
        if not a and not b:
            return ""
        if a == "*" and (found := rest(i + 1, j)) is not None:
            return found
        if b == "*" and (found := rest(i, j + 1)) is not None:
            return found
        if a == b == "*":
            return None
        shared = next((c for c in alphabet if fnmatchcase(c, a) and fnmatchcase(c, b)), None)
        if shared is None or (found := rest(i + (a != "*"), j + (b != "*"))) is None:
            return None
        return shared + found

    return rest(0, 0)
