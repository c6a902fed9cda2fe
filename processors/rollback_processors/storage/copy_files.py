"""The files of local copies. Each has one process, which holds a lock on it, so a frozen process holds up no other."""

import fcntl
import os
import sqlite3
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path


def take_free_file(folder: Path, name: str, held: ExitStack) -> Path:
    """It is ours until `held` closes. A new one starts from a neighbour's, not empty. Raises `OSError`."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for number in count():
        path = folder / f"{name}.{number}.db"
        with ExitStack() as trying:
            lock = trying.enter_context(path.with_suffix(".lock").open("w"))
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            held.push(trying.pop_all())
            break
    first = folder / f"{name}.0.db"
    if not path.exists() and first.exists():
        _duplicate(first, path)
    return path


def _duplicate(source: Path, target: Path) -> None:
    partial = target.with_suffix(".partial")
    for leftover in (partial, *(target.with_name(f"{target.name}-{end}") for end in ("wal", "shm", "journal"))):
        leftover.unlink(missing_ok=True)
    os.close(os.open(partial, os.O_CREAT, 0o600))
    try:
        with closing(sqlite3.connect(source)) as original, closing(sqlite3.connect(partial)) as duplicate:
            original.backup(duplicate)
    except sqlite3.Error as error:
        raise OSError(str(error)) from error
    partial.rename(target)
