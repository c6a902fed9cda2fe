"""Follows a tokens file, so that tokens are added and revoked without a restart."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rollback_ledger.server.tokens import Reading, Token, load_tokens, read_tokens

logger = logging.getLogger("rollback_ledger")

_SECONDS_BETWEEN_READS = 0.5
_SECONDS_TO_SAVE = 0.15


class TokensFile:
    def __init__(self, path: Path, listed: str = "") -> None:
        """Any problem is an error now. Later it only takes away the tokens that it touches."""
        self._path = path
        self._listed = listed
        self.tokens = load_tokens(path, listed)

    @contextmanager
    def followed(self, on_change: Callable[[list[Token]], None]) -> Iterator[None]:
        """Calls `on_change` on a thread of its own."""
        stop = threading.Event()
        if not (self._path.is_fifo() or self._path.is_char_device()):  # Those can be read only once.
            follow = threading.Thread(target=self._follow, args=(on_change, stop), name="rollback-ledger-tokens")
            follow.daemon = True
            follow.start()
        try:
            yield
        finally:
            stop.set()

    def _follow(self, on_change: Callable[[list[Token]], None], stop: threading.Event) -> None:
        # By content, since a swapped link or a quick second edit can leave the size and the time as they were.
        content, known = None, Reading(self.tokens, [])
        while not stop.wait(_SECONDS_BETWEEN_READS):
            if (latest := self._content()) == content:
                continue
            if read_tokens(self._path, self._listed) == known:
                content = latest
            elif not stop.wait(_SECONDS_TO_SAVE):  # An editor empties a file first, which must lock nobody out.
                content, earlier, known = None, known, read_tokens(self._path, self._listed)
                self.tokens = known.tokens
                on_change(known.tokens)
                for problem in known.problems:
                    if problem not in earlier.problems:
                        logger.error("%s Tokens that still count: %d.", problem, len(known.tokens))

    def _content(self) -> bytes | str:
        try:
            return self._path.read_bytes()
        except OSError as error:
            return str(error)
