"""How a file action says that it changed nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rollback_producers.errors import NotApplied
from rollback_schemas.errors import LedgerError


class FileRefused(NotApplied, LedgerError):
    """A file action could not be performed, and changed nothing. The `OSError`, if any, is its `__cause__`."""


@contextmanager
def refusing(path: Path) -> Iterator[None]:
    """Spans work that leaves `path` as it was if it fails."""
    try:
        yield
    except OSError as error:
        where = f" ({error.filename})" if error.filename not in (None, str(path)) else ""
        raise FileRefused(f"Cannot use {path}: {error.strerror or error}{where}. Nothing was changed.") from error
