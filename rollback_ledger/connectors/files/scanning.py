"""Questions about a file of lines, answered without loading it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rollback_ledger.connectors.files.line_format import LineFormat
from rollback_processors.storage.line_index import Version
from rollback_producers import disk

_CONTEXT_BYTES = 1024


def first_line_start(descriptor: int, form: LineFormat) -> int:
    return len(form.mark) if os.pread(descriptor, len(form.mark), 0) == form.mark else 0


def copies(descriptor: int, line: bytes, form: LineFormat) -> Iterator[int]:
    """Where each line that equals `line` starts."""
    first, width = first_line_start(descriptor, form), len(form.separator)
    wanted, window, window_start = form.separator + line, form.separator, first - width
    for chunk in disk.chunks(descriptor, first):
        window += chunk
        found = window.find(wanted)
        while found != -1:
            if (window_start + found) % width == 0:  # Otherwise it is made of the halves of other characters.
                yield window_start + found + width
            found = window.find(wanted, found + 1)
        dropped = max(0, len(window) - len(wanted) + 1)
        window, window_start = window[dropped:], window_start + dropped


def text_before(descriptor: int, offset: int) -> bytes:
    start = max(0, offset - _CONTEXT_BYTES)
    return os.pread(descriptor, offset - start, start)


def line_above(descriptor: int, offset: int, form: LineFormat) -> int:
    """A checksum of the line that ends at `offset`, with or without an ending."""
    context = text_before(descriptor, offset).removesuffix(form.encode("\n")).removesuffix(form.encode("\r"))
    return disk.checksum([context.rpartition(form.separator)[2][-_CONTEXT_BYTES // 2 :]])


def inode_of(descriptor: int) -> str:
    return str(os.fstat(descriptor).st_ino)  # As text, since it may not fit SQLite's integers.


def begins_as(descriptor: int, version: Version) -> bool:
    return (
        disk.size_of(descriptor) >= version.size
        and disk.checksum(disk.chunks(descriptor, 0, version.size)) == version.checksum
    )


def was_rotated(path: Path, descriptor: int, version: Version) -> bool:
    """Whether that version lives on under another name, so that equal lines in this file are other lines."""
    if version.inode == inode_of(descriptor):
        return False
    with os.scandir(path.parent) as siblings:
        for sibling in siblings:
            if str(sibling.inode()) == version.inode:
                with suppress(OSError), disk.open_regular(Path(sibling)) as rotated:
                    return begins_as(rotated, version)
    return False
