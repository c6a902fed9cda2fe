"""What a folder's journal holds. Fields may be added at the end; any other change needs a new `FORMAT`."""

from enum import IntEnum

from msgspec import Struct

from rollback_ledger.connectors.workspace.entries import Entry

FORMAT = 1

Place = tuple[int, int]
"""The offset and length of a copy."""


class Rules(Struct, frozen=True, array_like=True):
    """What decides how a look treats a path."""

    leave_out: tuple[str, ...]
    max_file_bytes: int
    own: tuple[bytes, ...]
    """The ledger's own files, which are not looked at."""


class Role(IntEnum):
    EXACT = 0
    INCIDENTAL = 1
    """A cache, or git's bookkeeping. It is restored if it is as the step left it, and is never a conflict."""
    INDEX = 2
    """Git's index, which is compared by its entries."""
    REF = 3
    """The value of a git ref, wherever git keeps it."""
    REF_FILE = 4
    """A file that holds refs. Git repacks these at will."""


class Change(Struct, frozen=True, array_like=True, gc=False):
    path: bytes
    before: Entry | None
    after: Entry | None
    role: Role = Role.EXACT
    repository: bytes | None = None
    """The git directory that it is part of."""
    peers: tuple[bytes, ...] = ()
    """The file's other names before the step."""
    is_unsure: bool = False
    """It may be someone else's."""


class _Frame(Struct, frozen=True, array_like=True, tag=True):
    pass


class Looked(_Frame, frozen=True):
    id: str
    rules: Rules
    entries: dict[bytes, Entry | None]
    """Only those that differ from the look before."""
    copies: dict[bytes, Place]
    lost_from: int | None = None
    """The copies were found cut off at this offset."""


class Began(_Frame, frozen=True):
    key: str
    step_id: str
    look: str
    rules: Rules
    time: float
    is_exclusive: bool
    """It has the folder's lock until it is recorded."""


class Recorded(_Frame, frozen=True):
    key: str
    changes: tuple[Change, ...]
    unseen: tuple[str, ...]


class Restoring(_Frame, frozen=True):
    """Written before an undo does what cannot be done in one move."""

    key: str
    halfway: tuple[bytes, ...]
    opened: dict[bytes, int]
    """The modes of the read-only folders that it makes writable."""


class Undone(_Frame, frozen=True):
    key: str
    paths: tuple[bytes, ...]


Frame = Looked | Began | Recorded | Restoring | Undone
