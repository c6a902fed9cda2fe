"""CloudEvents' binary mode: the attributes are `ce-` headers, and the body is the data."""

import re
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import unquote_to_bytes

from fastapi import HTTPException
from pydantic_core import from_json, to_json

from rollback_schemas.errors import InvalidInput
from rollback_schemas.limits import clip

REQUIRED_ATTRIBUTES = ("specversion", "id", "source", "type", "subject", "time")

_ABOUT_THE_TRACE = ("traceparent", "tracestate")
"""A fault in these is not worth losing an event for."""
_ATTRIBUTE = re.compile(r"[a-z0-9]+")
_QUOTED = re.compile(rb'"((?:[^"\\]|\\.)*)"')
_ESCAPE = re.compile(rb"\\(.)")
# Without a type of its own, curl calls any body a form.
_JSON = re.compile(r"|[^/]+/(.+\+)?json|application/x-www-form-urlencoded|text/plain")


def as_structured(headers: Iterable[tuple[bytes, bytes]], body: bytes) -> bytes:
    """The event as one JSON document, whichever mode it came in."""
    content_type, given = "", []
    for name, value in headers:
        if name.startswith(b"ce-"):
            given.append((name[3:].decode("latin-1"), value))
        elif name == b"content-type":
            content_type = value.decode("latin-1").partition(";")[0].strip().lower()
    # A structured event may repeat its attributes as headers.
    if not given or content_type.startswith("application/cloudevents"):
        return body
    data = _data(body, content_type)
    if isinstance(data, dict) and "specversion" in data:
        return body
    attributes: dict[str, object] = {}
    for attribute, value in given:
        header = f"ce-{clip(attribute, 100)}"
        if not _ATTRIBUTE.fullmatch(attribute) or attribute == "data":
            raise InvalidInput(f"{header}: an attribute's name has only letters and digits, and is not `data`.")
        if attribute in _ABOUT_THE_TRACE:
            with suppress(InvalidInput):
                attributes.setdefault(attribute, _text(header, value))
            continue
        text = _text(header, value)
        is_number = attribute == "schemaversion" and text.isascii() and text.isdigit() and len(text) < 10
        decoded = int(text) if is_number else text
        if attributes.setdefault(attribute, decoded) != decoded:
            raise InvalidInput(f"{header}: the header came twice, with different values.")
    if missing := [f"ce-{attribute}" for attribute in REQUIRED_ATTRIBUTES if attribute not in attributes]:
        raise InvalidInput(f"{', '.join(missing)}: an event in binary mode needs this header.")
    # The body is one whole JSON value, so it cannot add attributes. Its bytes go on as they are, to the same checks.
    return b'%b,"data":%b}' % (to_json(attributes)[:-1], body.strip() or b"{}")


def _data(body: bytes, content_type: str) -> object:
    if not _JSON.fullmatch(content_type):
        raise HTTPException(415, "Content-Type: an event's data must be JSON. Send application/json.")
    try:
        return from_json(body.strip() or b"{}", allow_inf_nan=False)
    except ValueError as error:
        raise InvalidInput(f"body: in binary mode it is the event's data, and must be JSON: {error}.") from None


def _text(header: str, value: bytes) -> str:
    """As the HTTP binding says: quotes are taken off, and then one round of percent-encoding."""
    if quoted := _QUOTED.fullmatch(value):
        value = _ESCAPE.sub(rb"\1", quoted[1])
    try:
        return unquote_to_bytes(value).decode()
    except UnicodeError:
        raise InvalidInput(f"{header}: it must be UTF-8, percent-encoded.") from None
