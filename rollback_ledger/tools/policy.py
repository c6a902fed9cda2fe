"""Reads a TOML policy file into a catalog. Every mistake names the file and the entry."""

import os
import re
import tomllib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from rollback_ledger.tools.catalog import TagOptions, ToolCatalog, sentence
from rollback_ledger.tools.json_text import TEXT_FIELD
from rollback_ledger.tools.server_calls import Expected, ServerCall
from rollback_ledger.tools.tags import KINDS, Tag, build_tag, check_flag, one_of
from rollback_ledger.user_files.importing import import_from
from rollback_ledger.user_files.text import parse_toml
from rollback_producers.declaration import EXTERNAL
from rollback_producers.errors import DeclarationError

_FLAGS = ("strict", "fail_on_error")
_TOP_KEYS = ("app", *_FLAGS, "server", "tools")
_ENTRY_KEYS = ("class", *sorted(TagOptions.__annotations__.keys() - {"name"}))
_HANDLERS = ("undo", "reverse", "probe", "snapshot", "restore", "expect")
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")


def load_policy(path: str | os.PathLike[str]) -> ToolCatalog:
    """The catalog that a policy file declares. The handlers that it names are imported, from its folder first."""
    file = Path(path).expanduser().absolute()
    with _mistakes(str(path)):
        policy = _with_known_keys(parse_toml(_read(file)), _TOP_KEYS)
        catalog = _empty_catalog(policy)
        entries = policy.get("tools", {})
        if not isinstance(entries, dict):
            raise ValueError("`tools` must hold one table for each tool, as in [tools.send_email]")
    catalog.source = file
    for pattern, written in entries.items():
        where = f"{path}, [tools.{pattern if _BARE_KEY.fullmatch(pattern) else repr(pattern)}]"
        several = isinstance(written, list) and bool(written)
        for number, entry in enumerate(written if several else [written], start=1):
            with _mistakes(f"{where} number {number}" if several else where):
                kind, options = _read_entry(entry, catalog, file.parent)
                catalog.add_tag(_ignoring_within_text(build_tag(pattern.strip(), kind, options)))
    return catalog


@contextmanager
def _mistakes(where: str) -> Iterator[None]:
    try:
        yield
    except tomllib.TOMLDecodeError as error:
        raise DeclarationError(
            f"{where}: this is not valid TOML: {error}. Text and globs need straight quotes, "
            "spaces must be plain ones, and a tool with several tags needs [[double brackets]]."
        ) from None
    except RecursionError:
        raise DeclarationError(f"{where}: it is nested too deeply.") from None
    except ValueError as error:
        raise DeclarationError(f"{where}: {sentence(error)}") from None


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise ValueError(f"the policy file cannot be read: {error.strerror}") from None


def _with_known_keys(table: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
    known: dict[str, Any] = {}
    for written, value in table.items():
        key = one_of(written, keys, "key")
        if key in known:
            raise ValueError(f"`{key}` is given twice")
        known[key] = value
    return known


def _empty_catalog(policy: dict[str, Any]) -> ToolCatalog:
    if "app" not in policy:
        raise ValueError('it lacks `app`, by which workers find its steps. Start the file with app = "NAME"')
    catalog = ToolCatalog(policy["app"], **{flag: check_flag(flag, policy.get(flag, False)) for flag in _FLAGS})
    if "server" in policy:
        command = policy["server"]
        if not isinstance(command, list) or not command or not all(isinstance(word, str) for word in command):
            raise ValueError('`server` must be a command as a list of words, such as ["node", "server.js"]')
        catalog.server.command = command
    return catalog


def _read_entry(entry: object, catalog: ToolCatalog, folder: Path) -> tuple[object, dict[str, Any]]:
    if not isinstance(entry, dict):
        return entry, {}
    if "class" not in map(str.lower, entry) and (inner := next((k for k in entry if _is_entry(entry[k])), None)):
        raise ValueError(f"a dot splits this name before {inner!r}. Put the whole name in quotes")
    options = _with_known_keys(entry, _ENTRY_KEYS)
    if "class" not in options:
        raise ValueError(f"it lacks `class`. Use one of: {', '.join(KINDS)}")
    for key, value in options.items():
        try:
            if key in _HANDLERS:
                options[key] = _handler(key, value, catalog, folder)
            elif key == "when" and isinstance(value, str):
                options[key] = _function(value, folder)
        except ValueError as error:
            raise ValueError(f"in `{key}`: {error}") from None
    return options.pop("class"), options


def _ignoring_within_text(tag: Tag) -> Tag:
    """A server's answer is often JSON text, which has no fields to ignore until it is parsed."""
    action = tag.action
    if action is None or not action.ignore or not isinstance(action.snapshot, ServerCall):
        return tag
    snapshot = replace(action.snapshot, ignore=action.ignore)
    expect = replace(action.expect, has_fields=True) if isinstance(action.expect, Expected) else action.expect
    return replace(tag, action=replace(action, snapshot=snapshot, expect=expect, ignore=(*action.ignore, TEXT_FIELD)))


def _is_entry(value: object) -> bool:
    return isinstance(value, dict) and "class" in value


def _handler(role: str, written: object, catalog: ToolCatalog, folder: Path) -> Any:
    if isinstance(written, str):
        return EXTERNAL if role == "probe" and written.lower() == "external" else _function(written, folder)
    if role != "expect" and isinstance(written, dict):
        return ServerCall(role, written, catalog.server)
    if role == "expect" and isinstance(written, dict) and written.keys() == {"value"}:
        return Expected(written["value"])
    table = "{value = ...}" if role == "expect" else '{tool = "name", args = {...}}'
    raise ValueError(f'it must be "module:function", or a table such as {table}')


def _function(target: str, folder: Path) -> Any:
    module_name, _, path = (part.strip() for part in target.rpartition(":"))
    if not module_name or not path:
        raise ValueError(f'{target!r} must be "module:function" or "file.py:function"')
    found: Any = import_from(folder, module_name.replace("\\", "/"))
    for name in path.split("."):
        if not hasattr(found, name):
            raise ValueError(f"{module_name} has no function {path!r}")
        found = getattr(found, name)
    return found
