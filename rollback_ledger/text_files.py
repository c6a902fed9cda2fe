"""Text as people's editors and shells save it."""

import codecs

_UTF16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def decode_text(content: bytes, fallback: str | None = None) -> str:
    """UTF-16 with a byte order mark, or else UTF-8, or else `fallback`. Raises `UnicodeDecodeError` otherwise."""
    if content[:2] in _UTF16:
        return content.decode("utf-16")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        if fallback is None:
            raise
        return content.decode(fallback)


def encoding_to_append(start: bytes) -> str:
    """For more text in a file that begins with these bytes. It writes no second byte order mark."""
    return _UTF16.get(start[:2], "utf-8")
