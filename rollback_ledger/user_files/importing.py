"""Imports the user's own code, as a command line or a policy file names it."""

import importlib
import sys
from pathlib import Path
from types import ModuleType

from rollback_schemas.errors import InvalidInput, LedgerError


def import_from(folder: Path, name: str) -> ModuleType:
    """`name` is `package.module` or `path/to/file.py`, and is looked for in `folder` first."""
    module_name, file = name, folder / f"{name}.py"
    if name.endswith(".py"):
        file = folder / name
        if not file.is_file():
            raise InvalidInput(f"There is no file {file}.")
        folder, module_name = file.parent, file.stem
    if sys.path[:1] != [str(folder)]:
        sys.path.insert(0, str(folder))
    try:
        module = importlib.import_module(module_name)
    except LedgerError:
        raise
    except (Exception, SystemExit) as error:
        raise InvalidInput(
            f"Cannot import {name}: {type(error).__name__}: {error}. It must be installed, or be in {folder}."
        ) from None
    found = getattr(module, "__file__", None)
    if file.is_file() and not (found and file.samefile(found)):
        # Its functions could have the same names, and undo something else.
        raise InvalidInput(f"Cannot import {file}: another module is already called {module_name}. Rename the file.")
    return module
