"""Finds the catalog that a command line names."""

import importlib
import sys
from pathlib import Path
from types import ModuleType

from rollback_producers.catalog import Catalog
from rollback_schemas.errors import InvalidInput, LedgerError


def load_catalog(target: str) -> Catalog:
    """`target` is `package.module:name` or `path/to/file.py:name`."""
    module_name, _, attribute = target.rpartition(":")
    if not module_name or not attribute:
        raise InvalidInput(
            f"{target!r} must be MODULE:CATALOG, as in `helpdesk.actions:actions` or `agent.py:actions`."
        )
    module = _import(module_name)
    catalog = getattr(module, attribute, None)
    if not isinstance(catalog, Catalog):
        found = ", ".join(name for name, value in vars(module).items() if isinstance(value, Catalog)) or "none"
        raise InvalidInput(f"{module_name} has no Catalog named {attribute!r}. Its catalogs: {found}.")
    return catalog


def _import(name: str) -> ModuleType:
    folder, module = Path.cwd(), name
    if name.endswith(".py"):
        if not Path(name).is_file():
            raise InvalidInput(f"There is no file {name}.")
        folder, module = Path(name).absolute().parent, Path(name).stem
    sys.path.insert(0, str(folder))
    try:
        return importlib.import_module(module)
    except LedgerError:
        raise
    except (Exception, SystemExit) as error:
        raise InvalidInput(
            f"Cannot import {name}: {type(error).__name__}: {error}. Run this from a folder that can import it."
        ) from None
