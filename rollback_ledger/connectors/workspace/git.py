"""Reads git's refs and index. Git is run only for plumbing that calls no hook or filter, and writes nothing."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from pathlib import Path

from rollback_ledger.connectors.workspace.entries import Stamp, join, stamp_of, status_of

Reader = Callable[[bytes], bytes | None]
"""Gives the content of a file in a git directory, or `None` if it has no such file."""

OBJECT_ID = re.compile(rb"\b(?!0{40})(?:[0-9a-f]{40}|[0-9a-f]{64})\b")
REFTABLE = b"reftable/tables.list"
"""Where refs are kept in tables, this file changes whenever a ref does."""

_SAFETY = ("-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null", "-c", "protocol.allow=never")
_READ_BY_AN_UNDO = re.compile(rb"(^|/)(index|packed-refs|HEAD|reftable/tables\.list|refs/.+)$", re.DOTALL)


class Refs:
    def __init__(self, read: Reader) -> None:
        self._read = read
        lines = (read(b"packed-refs") or b"").splitlines()
        self.packed = {name: value for value, _, name in (line.partition(b" ") for line in lines) if _is_ref(name)}

    def value(self, name: bytes) -> bytes | None:
        return (self._read(name) or b"").strip() or self.packed.get(name)

    def head(self) -> set[bytes]:
        """The names that decide which commit is checked out."""
        branch = (self.value(b"HEAD") or b"").removeprefix(b"ref: ")
        return {b"HEAD", REFTABLE, *([branch] if _is_ref(branch) else [])}


def without_refs(packed_refs: bytes, names: set[bytes]) -> bytes:
    kept, is_dropped = [], False
    for line in packed_refs.splitlines(keepends=True):
        if not line.startswith(b"^"):  # Such a line belongs to the tag above it.
            is_dropped = line.rstrip(b"\n").partition(b" ")[2] in names
        if not is_dropped:
            kept.append(line)
    return b"".join(kept)


def is_read_by_an_undo(path: bytes) -> bool:
    return _READ_BY_AN_UNDO.search(path) is not None


def index_entries(git_directory: bytes, index: bytes) -> bytes | None:
    """What is staged, without the file times that `git status` refreshes. `None` if git cannot read it."""
    with tempfile.NamedTemporaryFile() as copy:
        copy.write(index)
        copy.flush()
        return _run(git_directory, "ls-files", "--stage", "-v", "-z", GIT_INDEX_FILE=copy.name)


def same_index(git_directory: bytes, one: bytes, other: bytes) -> bool:
    entries = index_entries(git_directory, one)
    return entries is not None and entries == index_entries(git_directory, other)


def staged_objects(git_directory: bytes, index: bytes) -> set[bytes]:
    lines = (line.split(b" ") for line in (index_entries(git_directory, index) or b"").split(b"\0") if line)
    return {words[2] for words in lines if words[1] != b"160000"}  # A submodule's commit is not in this repository.


def lacks_objects(git_directory: bytes, objects: set[bytes]) -> bool:
    """Whether any of these is gone, or anything that they lead to. False if git cannot read the repository at all."""
    check = ("rev-list", "--objects", "--quiet", "--missing=allow-promisor", "--stdin", "--not", "--all")
    if not objects or _run(git_directory, *check, given=b"".join(name + b"\n" for name in objects)) is not None:
        return False
    return _run(git_directory, *check) is not None


def states_outside(root: bytes, links: Iterable[bytes]) -> dict[bytes, bytes]:
    """A digest of each git directory outside the folder that git commands within it would change."""
    top = Path(os.fsdecode(root))
    nearest = next((path for folder in (top, *top.parents) if os.path.lexists(path := folder / ".git")), None)
    states = {}
    for link in {top / os.fsdecode(link) for link in links} | ({nearest} if nearest else set()):
        with suppress(OSError, ValueError):
            directory = _followed(link, "gitdir:") if link.is_file() else Path(os.path.realpath(link))
            if not directory.is_relative_to(top) and (directory / "HEAD").exists():
                states[bytes(directory)] = _state_of(directory)
    return states


def reader_of(git_directory: bytes) -> Reader:
    def read(name: bytes) -> bytes | None:
        try:
            return Path(os.fsdecode(join(git_directory, name))).read_bytes()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None

    return read


def _state_of(directory: Path) -> bytes:
    common = _followed(directory / "commondir") if (directory / "commondir").exists() else directory
    own, shared = reader_of(bytes(directory)), reader_of(bytes(common))
    refs = Refs(shared)
    names = {*refs.packed, *(bytes(path.relative_to(common)) for path in (common / "refs").rglob("*"))}
    values = {name: value for name in sorted(names) if not name.endswith(b".lock") and (value := refs.value(name))}
    index = status_of(bytes(directory / "index"))
    state = (
        values,
        [own(name) for name in (b"HEAD", b"MERGE_HEAD", b"config.worktree", b"info/sparse-checkout", REFTABLE)],
        [shared(name) for name in (b"config", b"logs/refs/stash", b"info/exclude", REFTABLE)],
        sorted(path.name for path in common.glob("worktrees/*")),
        index and _staged_digest(bytes(directory), stamp_of(index)),
    )
    return sha256(repr(state).encode()).digest()


@lru_cache(maxsize=16)
def _staged_digest(git_directory: bytes, stamp: Stamp) -> bytes:
    """Git replaces the index by a rename, which gives it a new stamp."""
    index = reader_of(git_directory)(b"index") or b""
    return sha256(index_entries(git_directory, index) or index).digest()


def _followed(pointer: Path, prefix: str = "") -> Path:
    target = os.fsdecode(pointer.read_bytes()).removeprefix(prefix).strip()
    return Path(os.path.realpath(pointer.parent / target))


def _is_ref(name: bytes) -> bool:
    return name.startswith(b"refs/") and b".." not in name


def _run(git_directory: bytes, *arguments: str, given: bytes = b"", **variables: str) -> bytes | None:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment |= {"GIT_DIR": os.fsdecode(git_directory), "GIT_NO_LAZY_FETCH": "1", **variables}
    try:
        done = subprocess.run(["git", *_SAFETY, *arguments], input=given, capture_output=True, env=environment, cwd="/")
    except FileNotFoundError:
        return None
    return done.stdout if done.returncode == 0 else None
