"""Finds the files of one folder whose stamps have changed. On a large tree, this is most of a look's time."""

import ctypes
import os
import re
from array import array
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

from rollback_ledger.connectors.workspace.entries import Stamp, stamp_of

# `os.lstat` spends as long on building its result as the kernel does on the call. `struct statx` has the same layout
# on every machine, so a batch of them can be compared where it lies. PyDLL keeps the GIL, which is quicker still.
_statx = getattr(ctypes.PyDLL(None), "statx", None)
_DO_NOT_FOLLOW, _WANT_CTIME = 0x100, 0x80
_BATCH, _STATX_BYTES, _SECONDS_AT, _NANOSECONDS_AT = 256, 256, 96, 104


class Stamps(NamedTuple):
    names: list[bytes]
    stamps: list[Stamp]
    seconds: "array[int]"
    """Of each ctime, as are the nanoseconds."""
    nanoseconds: "array[int]"

    @classmethod
    def of(cls, stamps: dict[bytes, Stamp]) -> "Stamps":
        times = [divmod(stamp[0], 10**9) for stamp in stamps.values()]
        seconds, nanoseconds = array("q", [time[0] for time in times]), array("I", [time[1] for time in times])
        return cls(list(stamps), list(stamps.values()), seconds, nanoseconds)


class StampReader:
    def __init__(self) -> None:
        buffer = ctypes.create_string_buffer(_BATCH * _STATX_BYTES)
        self._slots = [ctypes.byref(buffer, offset) for offset in range(0, len(buffer), _STATX_BYTES)]
        self._seconds = memoryview(buffer).cast("B").cast("q")[_SECONDS_AT // 8 :: _STATX_BYTES // 8]
        self._nanoseconds = memoryview(buffer).cast("B").cast("I")[_NANOSECONDS_AT // 4 :: _STATX_BYTES // 4]

    def changed_in(self, folder: bytes, known: Stamps, *, trusts_ctime: bool) -> list[bytes]:
        """In doubt, it gives all the names. Only a local file system is sure to move a ctime on each change."""
        try:
            descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
        except OSError:
            return known.names
        changed = []
        try:
            for start in range(0, len(known.names), _BATCH):
                batch = slice(start, start + _BATCH)
                if not (trusts_ctime and self._has_same_ctimes(descriptor, known, batch)):
                    changed += _restamped(descriptor, known.names[batch], known.stamps[batch])
        finally:
            os.close(descriptor)
        return changed

    def _has_same_ctimes(self, descriptor: int, known: Stamps, batch: slice) -> bool:
        names = known.names[batch]
        return (
            _statx is not None
            and not any(
                map(_statx, repeat(descriptor), names, repeat(_DO_NOT_FOLLOW), repeat(_WANT_CTIME), self._slots)
            )
            and self._seconds[: len(names)] == known.seconds[batch]
            and self._nanoseconds[: len(names)] == known.nanoseconds[batch]
        )


def mapped_for_writing(root: bytes) -> set[bytes]:
    """The files that this process can write to through memory, which moves no stamp after the first time."""
    try:
        mappings = Path("/proc/self/maps").read_bytes()
    except OSError:
        return set()
    if root not in mappings:
        return set()
    return set(re.findall(rb"(?m)^\S+ .w.s \S+ \S+ \S+ +%s/(.+)$" % re.escape(root), mappings))


def _restamped(descriptor: int, names: list[bytes], stamps: list[Stamp]) -> list[bytes]:
    try:
        pairs = zip(names, stamps, strict=True)
        return [name for name, stamp in pairs if stamp_of(os.lstat(name, dir_fd=descriptor)) != stamp]
    except OSError:
        return names
