"""Every id that goes into a path passes through here.

A DELETE of a membership that loses its closing `/$ref` deletes the member itself, so no id may add to a path, end it
or climb out of it.
"""

import re
from urllib.parse import quote
from uuid import UUID

from rollback_schemas.errors import InvalidInput

_GUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_PRINCIPAL_NAME = re.compile(r"[\w.'!#^~+-]{1,200}@[\w-]{1,63}(\.[\w-]{1,63})+")
_LONGEST_SHOWN = 80


def guid(value: object, what: str) -> str:
    """In one spelling, so that two calls about one object name one resource."""
    text = str(value).strip().lower() if isinstance(value, str | UUID) else ""
    if not _GUID.fullmatch(text):
        raise InvalidInput(f"The {what} must be an object id (a GUID), not {_shown(value)}.")
    return text


def user_segment(value: object, what: str) -> str:
    """A user's object id or principal name, as a path segment."""
    text = str(value).strip() if isinstance(value, str | UUID) else ""
    if not (_GUID.fullmatch(text.lower()) or _PRINCIPAL_NAME.fullmatch(text)):
        raise InvalidInput(f"The {what} must be an object id or a name like user@example.com, not {_shown(value)}.")
    return quote(text, safe="@")


def _shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}…"
