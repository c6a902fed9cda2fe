"""Says so when the ledger runs where its promise has not been tested."""

import logging
import sys
from functools import cache

logger = logging.getLogger("rollback_ledger")


def warn_if_unsupported() -> None:
    _warn_once(sys.platform)


@cache
def _warn_once(platform: str) -> None:
    if platform == "darwin":
        logger.warning(
            "macOS is unsupported. Its fsync does not flush the drive without F_FULLFSYNC, so a power cut can lose a "
            "file's snapshot or its restore. And paths that differ only in case are taken for different files, so "
            "steps on one file may not be kept apart. Use Linux for work that matters."
        )
