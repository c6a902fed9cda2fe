"""Text as people's editors and shells save it."""

import codecs
import json
import re
import tomllib
from typing import Any

from charset_normalizer import CharsetMatch, from_bytes

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def decode_text(content: bytes) -> str:
    """Raises `UnicodeError` for what is not text."""
    return str(_match(content))


def parse_toml(content: bytes) -> dict[str, Any]:
    """With any kind of line end."""
    return tomllib.loads(re.sub(r"\r\n?", "\n", decode_text(content)))


def parse_json(content: bytes) -> Any:
    """Raises `ValueError` also for a key that is there twice, since saving the file again would lose one."""
    return json.loads(content, object_pairs_hook=_each_key_once)


def encode_addition(content: bytes, addition: str) -> bytes:
    """More text for the end of a file, in its encoding. Raises `UnicodeError` if that lacks a character."""
    match = _match(content)
    if match.encoding in ("utf_16", "utf_32"):
        # These codecs would write a second byte order mark, and use this machine's order.
        order = "le" if content.startswith(codecs.BOM_LE) else "be"
        return addition.encode(f"{match.encoding}_{order}")
    return addition.encode(match.encoding)


def _each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"it has {key!r} twice, as after a bad merge")
        members[key] = value
    return members


def _match(content: bytes) -> CharsetMatch:
    # Given no sample to score, it takes the first that fits: a byte order mark's, UTF-8, then cp1252.
    # Its statistics would read a short UTF-8 file with one accented letter as cp1252.
    match = from_bytes(content, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    # Almost any bytes fit cp1252, damaged UTF-16 included.
    if match is None or (match.encoding == "cp1252" and b"\0" in content):
        raise UnicodeError("it is not text in a known encoding. Save it as UTF-8")
    return match
