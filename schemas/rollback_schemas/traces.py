"""The W3C `traceparent` that ties an event to the span in which it was written."""

import re
from typing import Annotated

from pydantic import BeforeValidator

_SHAPE = re.compile(r"(?!ff)([0-9a-f]{2})-((?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2})(-.*)?")


def valid_traceparent(value: object) -> str | None:
    """`None` for a malformed one, which is not worth losing an event for. A later version is read as version 00."""
    found = _SHAPE.fullmatch(value.strip(" \t")) if isinstance(value, str) else None
    if found is None or (found[1] == "00" and found[3]):
        return None
    return f"00-{found[2]}"


def trace_id_in(traceparent: str) -> str:
    return traceparent.split("-")[1]


Traceparent = Annotated[str | None, BeforeValidator(valid_traceparent)]
