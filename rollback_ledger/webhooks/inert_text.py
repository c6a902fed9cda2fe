"""Makes users' text read as itself in chat and ticket systems, whichever markup they use, and makes it fit.

Their escapes differ, and a template does not say where it goes. So characters that could act are replaced by ones
that look alike, and no service has to decode anything.
"""

import re
import unicodedata
from collections.abc import Sequence

_ZERO_WIDTH_SPACE = "\u200b"
_TO_FULL_WIDTH = 0xFEE0
_ELLIPSIS = "…"
_UNSEEN = ("Cc", "Cs", "Co", "Zl", "Zp")
_CHANGES_DIRECTION = re.compile("[\u202a-\u202e\u2066-\u2069]")

_MARKUP = re.compile(
    r"""
    [<>\[\]{}*^~`|\\]             # mentions, links, macros, emphasis, tables and escapes
    | !(?=\S) | \?(?=\?)          # Jira's images and citations
    | &(?=\#?\w+;)                # entities
    | (?<![A-Za-z0-9])[_+-](?=\S) # emphasis opens only before a word, so most names keep their spelling
    | (?:^|(?<=^\ ))[-+\#]        # a list or heading, if the template starts a line with this
    """,
    re.VERBOSE,
)
_BEFORE_A_BREAK = re.compile(
    r"""
    @ | \#(?=\w)                  # names that are linked without any markup
    | :(?=\S)(?!\d) | ;(?=-?\))   # schemes, emoji and emoticons
    | \.(?=[^\W\d_]{2})           # host names
    | \((?=(?:\S|on|off|flag|flagoff)\))  # Jira's icons
    | ^\ ?(?:h[1-6]|bq)(?=\.)     # Jira's headings and quotations
    """,
    re.VERBOSE,
)


def inert(text: str) -> str:
    """One line that holds no mention, link or markup."""
    text = "".join(" " if unicodedata.category(each) in _UNSEEN else each for each in text)
    text = re.sub(r"\s+", " ", _CHANGES_DIRECTION.sub("", text))
    text = _MARKUP.sub(lambda found: chr(ord(found[0]) + _TO_FULL_WIDTH), text)
    return _BEFORE_A_BREAK.sub(lambda found: found[0] + _ZERO_WIDTH_SPACE, text)


def length_of(text: str) -> int:
    """In UTF-16 units, which is the stricter of the two ways that services count."""
    return len(text.encode("utf-16-le", "replace")) // 2


def shortened(text: str, length: int) -> str:
    if length_of(text) <= length:
        return text
    return text.encode("utf-16-le")[: 2 * (length - 1)].decode("utf-16-le", "ignore") + _ELLIPSIS if length > 0 else ""


def longest_allowed(texts: Sequence[str], room: int) -> int:
    """The length to shorten each text to, so that they share `room` and the short ones stay whole."""
    for done, length in enumerate(sorted(map(length_of, texts))):
        if length > (share := room // (len(texts) - done)):
            return share
        room -= length
    return max(map(length_of, texts), default=0)
