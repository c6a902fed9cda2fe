"""Asks the kernel, through inotify, which names in a large folder have changed since the last look."""

import ctypes
import os
import struct
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field

from rollback_ledger.connectors.workspace.entries import join

_MODIFY, _ATTRIB, _CLOSE_WRITE, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x2, 0x4, 0x8, 0x40, 0x80, 0x100, 0x200
_UNMOUNT, _OVERFLOW, _WATCH_ENDED, _IS_FOLDER = 0x2000, 0x4000, 0x8000, 0x4000_0000
_ONLY_A_FOLDER, _DO_NOT_FOLLOW = 0x100_0000, 0x200_0000
_WATCHED = _MODIFY | _ATTRIB | _CLOSE_WRITE | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
_EVENT = struct.Struct("iIII")
_LOCAL_FILE_SYSTEMS = {
    0xEF53,  # ext2, ext3 and ext4
    0x5846_5342,  # XFS
    0x9123_683E,  # Btrfs
    0x0102_1994,  # tmpfs
    0x794C_7630,  # overlayfs
    0xF2F5_2010,  # F2FS
    0x2FC1_2FC1,  # ZFS
}
"""On a network or FUSE file system, a change can come from where this kernel does not see it."""

_libc = ctypes.CDLL(None)


@dataclass
class Hints:
    paths: set[bytes] = field(default_factory=set)
    new_folders: set[bytes] = field(default_factory=set)
    may_miss_writes: bool = False
    """A name came and went, or was in a folder with no watch yet. It may have been a hard link to another file."""


class Watcher:
    def __init__(self) -> None:
        self._descriptor: int = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._close = weakref.finalize(self, os.close, self._descriptor)
        if self._descriptor < 0:
            self._close.detach()
        self._folders: dict[int, bytes] = {}
        self._local_devices: set[int] = set()

    @property
    def works(self) -> bool:
        return self._close.alive

    def watch(self, folder: bytes, full_path: bytes, device: int) -> None:
        """Call it before reading the folder. If that cannot be watched, the watcher stops working."""
        if not self.works:
            return
        if device in self._local_devices or _is_local(full_path):
            self._local_devices.add(device)
            watch = _libc.inotify_add_watch(self._descriptor, full_path, _WATCHED | _ONLY_A_FOLDER | _DO_NOT_FOLLOW)
            if watch >= 0:
                self._folders[watch] = folder
                return
        self._close()

    def take_hints(self) -> Hints | None:
        """`None` if events were lost."""
        if not self.works:
            return None
        hints, is_whole = Hints(), True
        new_names: set[bytes] = set()
        for watch, mask, name in self._events():
            is_whole &= not mask & (_OVERFLOW | _UNMOUNT)
            if mask & _WATCH_ENDED:
                self._folders.pop(watch, None)
            if watch not in self._folders:
                continue
            hints.paths.add(path := join(self._folders[watch], name))
            if mask & _IS_FOLDER:
                if mask & (_CREATE | _MOVED_TO):
                    hints.new_folders.add(path)
                hints.may_miss_writes |= bool(mask & (_CREATE | _MOVED_TO | _MOVED_FROM))
            elif mask & (_DELETE | _MOVED_TO) and path in new_names:
                hints.may_miss_writes = True
            elif mask & (_CREATE | _MOVED_TO) and b"/.git/" not in b"/" + path:
                new_names.add(path)
        return hints if is_whole else None

    def _events(self) -> Iterator[tuple[int, int, bytes]]:
        while True:
            try:
                data, offset = os.read(self._descriptor, 1 << 20), 0
            except BlockingIOError:
                return
            while offset < len(data):
                watch, mask, _, length = _EVENT.unpack_from(data, offset)
                offset += _EVENT.size + length
                yield watch, mask, data[offset - length : offset].rstrip(b"\0")


def _is_local(path: bytes) -> bool:
    statfs = (ctypes.c_long * 32)()  # Its first field is the type.
    return _libc.statfs(path, statfs) == 0 and statfs[0] & 0xFFFF_FFFF in _LOCAL_FILE_SYSTEMS
