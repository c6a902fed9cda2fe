"""The actions that a coding agent's calls are recorded as. The agent does the work, so these only name it."""

from typing import get_args

from rollback_ledger.connectors.workspace.declaring import declare_folder_action
from rollback_ledger.hooks.reach import Kind
from rollback_producers.catalog import Catalog
from rollback_producers.declaration import build_action
from rollback_schemas.vocabulary import Reversibility

CATALOG = Catalog("coding-agents")


def _call(folder: str, what: str) -> None: ...


def _side_effect(what: str, why: str) -> None: ...


IN_THE_FOLDER = {kind: declare_folder_action(CATALOG, _call, name=kind) for kind in get_args(Kind)}
SIDE_EFFECT = build_action(
    _side_effect,
    Reversibility.TRUE_SIDE_EFFECT,
    {"name": "side_effect", "next_steps": ["Check what this did, and undo that by hand: {args[what]}", "{args[why]}"]},
)
CATALOG.add(SIDE_EFFECT)
