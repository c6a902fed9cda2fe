"""Gives a file an entry's owner, mode and attributes, and finds out beforehand whether that can be done."""

import os
import stat
import tempfile
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rollback_ledger.connectors.files import attributes
from rollback_ledger.connectors.files.attributes import ACL, Attributes, File
from rollback_ledger.connectors.files.entries import ABSENT, Entry


def give(file: File, entry: Entry, wanted: Attributes) -> None:
    """Raises `OSError` unless the file ends up just so."""
    if entry.attributes is None:
        _give_mode_and_try_owner(file, entry)
        return
    # In this order, since a change of owner clears capabilities and setuid bits.
    if entry.owner is not None and _owner(file) != entry.owner:
        try:
            os.chown(file, *entry.owner, follow_symlinks=isinstance(file, int))
        except OSError as error:
            whose = "{}:{}".format(*entry.owner)
            raise OSError(error.errno, f"its owner and group, {whose}, cannot be kept ({error.strerror})") from error
    attributes.assign(file, wanted)
    if entry.kind == "file":
        _give_mode(file, entry.mode)
    if attributes.digest(attributes.read(file)) != entry.attributes:
        raise OSError("its ACL and extended attributes cannot be kept as they are")


def obstacle_to_remaking(entry: Entry, its_attributes: Attributes, draft: Path) -> str | None:
    """Why a new file at `draft` could not take the entry's place. It is tried, since only the system knows."""
    if entry.inode:
        return "it has other names (hard links)"
    if not attributes.are_visible():
        return "its ACL and extended attributes cannot be read on this platform"
    if not its_attributes and entry.owner == (os.geteuid(), os.getegid()):
        return None
    try:
        if entry.kind == "file":
            with tempfile.TemporaryFile(dir=draft.parent) as sample:
                give(sample.fileno(), entry, its_attributes)
        else:
            draft.symlink_to(entry.target)
            try:
                give(draft, entry, its_attributes)
            finally:
                draft.unlink()
    except OSError as error:
        return error.strerror or str(error)
    return None


def after_write(path: Path, before: Entry, sha256: str, mode: int, acl: bytes | None) -> tuple[Entry, Attributes]:
    """What writing to the file and then setting its ACL, if one is given, and its mode would leave."""
    kept = {} if before == ABSENT else attributes.read(path)
    if sha256 != before.sha256:
        kept = attributes.lasting(kept)
    owner = before.owner
    if acl is None and mode != before.mode:
        acl = kept.get(ACL)
    if before == ABSENT or acl is not None:
        # What a file inherits from its folder, and what a mode does to an ACL, are for the system to say.
        with tempfile.TemporaryFile(dir=path.parent) as file:
            sample = file.fileno()
            if acl is not None:
                attributes.assign(sample, attributes.read(sample) | {ACL: acl})
            _give_mode(sample, mode)
            found = attributes.read(sample)
            if before == ABSENT:
                kept, owner = found, _owner(sample)
            elif ACL in found:
                kept[ACL] = found[ACL]
    return replace(before, kind="file", sha256=sha256, mode=mode, owner=owner, attributes=attributes.digest(kept)), kept


def usual_mode(folder: Path) -> int:
    """What `open` would give a new file there, by the umask or the folder's default ACL."""
    sample = folder / f".rollback-ledger-{uuid.uuid4().hex}"
    descriptor = os.open(sample, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    try:
        sample.unlink()
        return _mode(descriptor)
    finally:
        os.close(descriptor)


def _give_mode(file: File, mode: int) -> None:
    if _mode(file) != mode:
        os.chmod(file, mode)  # noqa: PTH101 - it may be a descriptor.
        if _mode(file) != mode:
            raise OSError(f"it cannot be given the permissions {stat.filemode(mode)[1:]}")


def _give_mode_and_try_owner(file: File, entry: Entry) -> None:
    """For a new file, which keeps what it inherits, and for one that format 1 recorded."""
    if isinstance(file, int):
        if entry.owner is not None:
            for owner in ((-1, entry.owner[1]), (entry.owner[0], -1)):
                with suppress(OSError):
                    os.fchown(file, *owner)
        os.fchmod(file, entry.mode)


def _status(file: File) -> os.stat_result:
    return os.fstat(file) if isinstance(file, int) else file.lstat()


def _mode(file: File) -> int:
    return stat.S_IMODE(_status(file).st_mode)


def _owner(file: File) -> tuple[int, int]:
    status = _status(file)
    return status.st_uid, status.st_gid
