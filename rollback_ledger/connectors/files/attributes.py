"""Extended attributes, which include ACLs, security labels and file capabilities."""

import errno
import json
import os
import stat
from hashlib import sha256
from pathlib import Path

Attributes = dict[str, bytes]
File = int | Path
"""A descriptor, or a path whose link is not followed."""

ACL = "system.posix_acl_access"
_OF_THE_CONTENT = ("security.capability", "security.ima", "security.evm")


def are_visible() -> bool:
    """Python offers them on Linux only, though files have them elsewhere too."""
    return hasattr(os, "listxattr")


def read(file: File | bytes) -> Attributes:
    if not are_visible():
        return {}
    follow = isinstance(file, int)
    try:
        names = os.listxattr(file, follow_symlinks=follow)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}
    return {name: os.getxattr(file, name, follow_symlinks=follow) for name in names}


def assign(file: File, wanted: Attributes) -> None:
    """Leave the file with these and no others, such as an ACL that it has inherited."""
    present, follow = read(file), isinstance(file, int)
    # The ACL comes last, since it may take away the permission to set the others.
    for name in sorted({*present, *wanted}, key=lambda name: name == ACL):
        try:
            if name not in wanted:
                os.removexattr(file, name, follow_symlinks=follow)
            elif present.get(name) != wanted[name]:
                os.setxattr(file, name, wanted[name], follow_symlinks=follow)
        except OSError as error:
            what = "ACL" if name == ACL else f"extended attribute {name}"
            raise OSError(error.errno, f"its {what} cannot be kept ({error.strerror})") from error


def lasting(attributes: Attributes) -> Attributes:
    """Without those that vouch for the content, which must not pass to other content."""
    return {name: value for name, value in attributes.items() if name not in _OF_THE_CONTENT}


def lost_by_writing(file: File) -> str | None:
    """What the system would take from the file if this user wrote to it."""
    if "security.capability" in read(file):
        return "capabilities"
    if os.geteuid() == 0:
        return None
    status = os.stat(file)  # noqa: PTH116 - it may be a descriptor.
    if status.st_mode & stat.S_ISUID:
        return "setuid bit"
    keeps_setgid = not status.st_mode & stat.S_IXGRP and status.st_gid in (os.getegid(), *os.getgroups())
    return "setgid bit" if status.st_mode & stat.S_ISGID and not keeps_setgid else None


def to_bytes(attributes: Attributes) -> bytes:
    return json.dumps(
        {os.fsencode(name).hex(): value.hex() for name, value in attributes.items()}, sort_keys=True
    ).encode()


def from_bytes(data: bytes) -> Attributes:
    return {os.fsdecode(bytes.fromhex(name)): bytes.fromhex(value) for name, value in json.loads(data).items()}


def digest(attributes: Attributes) -> str:
    return sha256(to_bytes(attributes)).hexdigest() if attributes else ""
