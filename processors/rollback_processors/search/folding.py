"""The one form in which recorded text and a search are compared."""

from unicodedata import normalize


def fold(text: str) -> str:
    """Without case, in one Unicode form, and on one line. Turkish has four letters i, which all become one."""
    if text.isascii():
        return " ".join(text.lower().split())
    plain = normalize("NFKD", normalize("NFKD", text).casefold())
    plain = plain.replace("\N{LATIN SMALL LETTER DOTLESS I}", "i").replace("i\N{COMBINING DOT ABOVE}", "i")
    return " ".join(normalize("NFKC", plain).split())
