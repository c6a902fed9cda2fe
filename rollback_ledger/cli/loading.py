"""Finds the catalog that a command line names."""

from pathlib import Path

from rollback_ledger.user_files.importing import import_from
from rollback_producers.catalog import Catalog
from rollback_schemas.errors import InvalidInput


def load_catalog(target: str) -> Catalog:
    """`target` is `package.module:name`, `path/to/file.py:name` or `path/to/policy.toml`."""
    if target.lower().endswith(".toml"):
        from rollback_ledger.tools import load_policy

        return load_policy(target)
    module_name, _, attribute = target.rpartition(":")
    if not module_name or not attribute:
        raise InvalidInput(
            f"{target!r} must be MODULE:CATALOG, as in `helpdesk.actions:actions` or `agent.py:actions`, "
            "or a policy file that ends in .toml."
        )
    module = import_from(Path.cwd(), module_name)
    catalog = getattr(module, attribute, None)
    if not isinstance(catalog, Catalog):
        found = ", ".join(name for name, value in vars(module).items() if isinstance(value, Catalog)) or "none"
        raise InvalidInput(f"{module_name} has no Catalog named {attribute!r}. Its catalogs: {found}.")
    return catalog
