"""What `doctor` finds in a log or a server."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["ok", "warning", "error"]
    check: str
    detail: str
