"""Text as people's editors and shells save it."""

import codecs

_UTF16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def decode_text(content: bytes) -> str:
    """UTF-8 with or without a byte order mark, or UTF-16 with one. Raises `UnicodeDecodeError` otherwise."""
    return content.decode("utf-16" if content[:2] in _UTF16 else "utf-8-sig")


def encoding_to_append(start: bytes) -> str:
    """For more text in a file that begins with these bytes. It writes no second byte order mark."""
    return _UTF16.get(start[:2], "utf-8")
