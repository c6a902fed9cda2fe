"""Checks a ledger file for damage, and SQLite for a bug that could cause some."""

import sqlite3
from contextlib import closing
from pathlib import Path

from rollback_processors.doctor import Finding
from rollback_processors.storage.database import APPLICATION_ID

# From "The WAL-Reset Bug" in https://sqlite.org/wal.html.
_WAL_RESET_FIXED_IN = (3, 51, 3)
_WAL_RESET_BACKPORTS = ((3, 44, 6), (3, 50, 7))


def examine_file(path: Path) -> Finding:
    """It changes nothing, so it does not use `Database`, which would migrate an older file."""
    if not path.exists():
        return Finding("warning", "ledger", f"There is none at {path} yet. Check --url or ROLLBACK_LEDGER_URL.")
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
            if connection.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
                return Finding("error", "ledger", f"{path} is not a ledger. Check --url or ROLLBACK_LEDGER_URL.")
            (problem,) = connection.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.Error as error:
        if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_CORRUPT:
            return Finding("error", "ledger", f"Cannot read {path}: {error}. Check the path and its permissions.")
        problem = str(error)
    if problem != "ok":
        return Finding("error", "ledger", f"{path} is damaged: {' '.join(problem.split())}. Restore it from a backup.")
    return Finding("ok", "ledger", f"{path} passes SQLite's quick check.")


def examine_sqlite_version(at_risk: str) -> Finding:
    """Of the library that this Python has loaded. `at_risk` names the files that it keeps."""
    version, name = sqlite3.sqlite_version_info, f"SQLite {sqlite3.sqlite_version}"
    if version >= _WAL_RESET_FIXED_IN or any(version[:2] == fix[:2] and version >= fix for fix in _WAL_RESET_BACKPORTS):
        return Finding("ok", "sqlite", f"{name} has the fix for the WAL-reset bug.")
    return Finding(
        "warning",
        "sqlite",
        f"{name} has the WAL-reset bug, unless its packager has patched it. In rare cases that can corrupt {at_risk}. "
        "Use a Python that loads SQLite 3.51.3 or later, or the backport 3.50.7 or 3.44.6.",
    )
