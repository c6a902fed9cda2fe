"""Reads JSON Lines as editors and shells save them, and names the line that is wrong."""

import io
import json
from collections.abc import Iterator
from itertools import count
from typing import BinaryIO

from rollback_schemas.envelope import Event, decode
from rollback_schemas.errors import InvalidInput
from rollback_schemas.limits import MAX_EVENT_BYTES

_LONGEST_LINE = 2 * MAX_EVENT_BYTES
_OTHER_FORMATS = {
    b"\x1f\x8b": "is compressed. Pipe it through gunzip into `rollback-ledger import -`",
    b"PK\x03\x04": "is a zip archive. Unpack it first",
    b"SQLi": "is a database. Use `rollback-ledger export --url sqlite:///FILE` to get its events",
}


class BadLine(InvalidInput):
    def __init__(self, name: str, number: int, problem: str) -> None:
        super().__init__(f"{name}, line {number}: {problem.rstrip('.')}. Nothing was imported.")


def read_events(stream: BinaryIO, name: str) -> Iterator[tuple[int, Event]]:
    """Each event with its line number."""
    text = _as_text(stream, name)
    for number in count(1):
        try:
            line = text.readline(_LONGEST_LINE)
            body = line.lstrip("\ufeff").strip().encode()  # Files that were joined may each have a byte order mark.
        except UnicodeError:
            raise BadLine(name, number, "It is not valid UTF-8 or UTF-16. Save the file as UTF-8") from None
        if not line:
            return
        if len(line) == _LONGEST_LINE:
            raise BadLine(name, number, "It is longer than an event may be, which is 256 KiB")
        if body:
            try:
                yield number, decode(body)
            except InvalidInput as error:
                spread = body == b"{" or body.startswith(b"[")
                hint = ". Put each event on a line of its own, as `jq -c` does" if spread else ""
                problem = str(error).rstrip(".").replace("at line 1 column", "at column")
                raise BadLine(name, number, problem + hint) from None


def _as_text(stream: BinaryIO, name: str) -> io.TextIOWrapper:
    start = stream.read(4)
    for magic, problem in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise InvalidInput(f"{name} {problem}.")
    encoding = json.detect_encoding(start)
    # A strict decoder would fail a whole buffer ahead of the line at fault.
    errors = "surrogateescape" if encoding.startswith("utf-8") else "surrogatepass"
    return io.TextIOWrapper(io.BufferedReader(_Rewound(start, stream)), encoding, errors)


class _Rewound(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe cannot seek."""

    def __init__(self, start: bytes, rest: BinaryIO) -> None:
        self._start = io.BytesIO(start)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._start.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
