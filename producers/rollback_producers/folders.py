"""The working folder of a file-state step. In any other, a relative path would lead its handlers to the wrong file."""

import ctypes
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from os.path import lexists, realpath
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from rollback_producers.tracing import carrying
from rollback_schemas.commands import Command
from rollback_schemas.errors import LedgerError
from rollback_schemas.snapshots import leaves, split

_CLONE_FS = 0x200
_LONGEST_PATH = 1024
_MOST_TEXTS = 100

_quoted = lru_cache(maxsize=1)(quote)


class WrongFolder(LedgerError):
    def __init__(self, folder: Path, sign: str) -> None:
        super().__init__(
            f"The action ran in {folder}, and its handler cannot be run there from here, so it might go to the wrong "
            f"file: {sign}. Retry with a worker that is started in that folder, and give actions absolute paths."
        )


def working_folder() -> str | None:
    """Percent-encoded, since its name need not be text. `None` if it has been deleted."""
    try:
        return _quoted(os.getcwdb())  # noqa: PTH109 (a tenth of the time, on every file step)
    except OSError:
        return None


def existing_relative_paths(args: dict[str, Any]) -> tuple[str, ...]:
    """Noted before the action, which may remove them."""
    return tuple(text for text in _texts(args) if not _is_absolute(text) and lexists(text))


class StepFolder:
    """Runs one job's handlers in their step's folder, or else stops those that would need it."""

    def __init__(self, command: Command) -> None:
        self._command = command
        self._called_elsewhere = False

    @property
    def _folder(self) -> Path:
        return Path(unquote(self._command.folder or "", errors="surrogateescape"))

    def call(self, handler: Callable[[], Any]) -> Any:
        command = self._command
        if command.folder is None:
            return handler()
        if working_folder() == command.folder:
            result = handler()
            if working_folder() != command.folder and not command.left_folder:
                raise LedgerError("The process changed its working folder while the handler ran.")
            return result
        # The handlers of an action that changes the working folder are there to read and restore the process's own.
        if not command.left_folder:
            with ThreadPoolExecutor(1, "rollback-ledger-folder") as thread:
                if thread.submit(_move_this_thread, self._folder).result():
                    return thread.submit(carrying(handler)).result()
        self.before_call_in_place()
        return handler()

    def before_call_in_place(self) -> None:
        """For work that runs in the process's own working folder, as all on an event loop does."""
        command = self._command
        if command.folder is None or working_folder() == command.folder:
            return
        self._called_elsewhere = True
        values = [command.args, command.result, split(command.before)[0]]
        named = [text for text in _texts(values) if lexists(text) or lexists(self._folder / text)]
        for text in (*(command.relative_paths or ()), *named):
            is_where_it_went = (
                command.left_folder and quote(os.fsencode(realpath(self._folder / text))) == working_folder()
            )
            if not _is_absolute(text) and not is_where_it_went:
                raise WrongFolder(self._folder, f"{text!r} is a relative path")

    def before_trusting_absence(self) -> None:
        """A handler can have a relative path of its own, and in another folder finds no change there."""
        if self._called_elsewhere and not any(map(_is_absolute, _texts(self._command.args))):
            raise WrongFolder(self._folder, "it does not see the change from here")


def _texts(value: Any) -> Iterator[str]:
    texts = (leaf for leaf in leaves(value) if isinstance(leaf, str) and 0 < len(leaf) <= _LONGEST_PATH)
    return islice(texts, _MOST_TEXTS)


def _is_absolute(text: str) -> bool:
    return text.startswith("/")


def _move_this_thread(folder: Path) -> bool:
    """Linux lets a thread have a working folder of its own, unless a container's rules forbid that."""
    with suppress(AttributeError, OSError):
        if ctypes.CDLL(None).unshare(_CLONE_FS) == 0:
            os.chdir(folder)
            return True
    return False
