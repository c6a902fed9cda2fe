"""Adds the hooks to an agent's settings in a project, finds them there, and takes them out."""

import json
import os
import re
import shlex
import stat
import sys
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

from rollback_ledger.hooks import client
from rollback_ledger.hooks.agents import Agent, Moment
from rollback_ledger.user_files.text import parse_json
from rollback_producers import disk
from rollback_schemas.errors import InvalidInput

Settings = dict[str, Any]

# Python exits with 2 if its script is missing, which an agent takes for a refusal of every prompt and call.
_LAUNCH = 'test -x "$0" -a -f "$1" && exec "$0" -I -S "$@"; echo "Run rollback-ledger hooks install again." >&2; exit 1'
_CLIENT = "rollback_ledger/hooks/client.py"
_MAX_SETTINGS_BYTES = 8 << 20


class Command(NamedTuple):
    python: str
    script: str
    agent: str
    root: str
    state: str

    @property
    def text(self) -> str:
        # Gemini CLI fills in $NAME anywhere in its settings, also between quotes.
        words = shlex.join(self).replace("$", "$''")
        return f"{shlex.join(['/bin/sh', '-c', _LAUNCH])} {words}"

    @property
    def can_run(self) -> bool:
        return Path(self.python).is_file() and Path(self.script).is_file()


class SettingsFile:
    def __init__(self, agent: Agent, root: Path) -> None:
        self.agent = agent
        self.root = root
        self.path = root / agent.settings_file
        self._target = Path(os.path.realpath(self.path))

    def commands(self) -> dict[str, Command]:
        """Ours, by event."""
        hooks = _parse(self._read(), self.path).get("hooks", {})
        found = (
            (event, _ours(hook)) for event in hooks for group in _listed(hooks[event]) for hook in _hooks_in(group)
        )
        return {event: command for event, command in found if command is not None}

    def has_hooks(self) -> bool:
        """It can tell also of a file with comments, or in UTF-16."""
        with suppress(InvalidInput):
            return _CLIENT.encode() in (self._read() or b"").replace(b"\0", b"")
        return False

    def disables_hooks(self) -> bool:
        settings = _parse(self._read(), self.path)
        switches = settings.get("hooksConfig")
        return settings.get("disableAllHooks") is True or (
            isinstance(switches, dict) and switches.get("enabled") is False
        )

    def install(self, state: Path) -> bool:
        """False if the hooks were there already."""
        content = self._read()
        settings = _parse(content, self.path)
        command = Command(sys.executable, client.__file__, self.agent.name, str(self.root), str(state))
        if self.commands() == dict.fromkeys(self.agent.events, command):
            return False
        wanted = _without_ours(settings)
        if wanted == settings:
            _replace(self._original(state), content or b"")
        for event, moment in self.agent.events.items():
            groups = wanted.setdefault("hooks", {}).setdefault(event, [])
            if not isinstance(groups, list):
                raise _unusable(self.path, f"`hooks.{event}` is not a list")
            hook: Settings = {"type": "command", "command": command.text}
            if moment is not Moment.SESSION_ENDED and event != "Interrupt":  # Codex allows those only a moment.
                hook["timeout"] = self.agent.timeout
            groups.append({"hooks": [hook]})
        _replace(self._target, _laid_out_like(content, wanted))
        return True

    def uninstall(self, state: Path) -> bool:
        """False if there were none. A file that has not changed otherwise is again what it was, byte for byte."""
        if not self.has_hooks():
            return False
        content = self._read()
        settings = _parse(content, self.path)
        if (wanted := _without_ours(settings)) == settings:
            return False
        kept = self._original(state)
        original = kept.read_bytes() if kept.exists() else None
        if original is None or _without_empty_hooks(_parse(original, kept)) != _without_empty_hooks(wanted):
            _replace(self._target, _laid_out_like(content, wanted))
        elif original or self.path.is_symlink():
            _replace(self._target, original)
        else:
            self.path.unlink()
            with suppress(OSError):
                self.path.parent.rmdir()
        kept.unlink(missing_ok=True)
        return True

    def _original(self, state: Path) -> Path:
        return state / f"{self.agent.name}-settings.original"

    def _read(self) -> bytes | None:
        try:
            with disk.open_regular(self._target) as descriptor:
                if disk.size_of(descriptor) > _MAX_SETTINGS_BYTES:
                    raise _unusable(self.path, "it is larger than 8 MiB")
                return b"".join(disk.chunks(descriptor))
        except FileNotFoundError:
            return None
        except OSError as error:
            raise _unusable(self.path, error.strerror or str(error)) from None


def _parse(content: bytes | None, path: Path) -> Settings:
    if not (content or b"").strip():
        return {}
    try:
        settings = parse_json(content or b"")
    except json.JSONDecodeError as error:
        if error.doc[error.pos : error.pos + 2] in ("//", "/*"):
            raise _unusable(path, f"line {error.lineno} has a comment, which would be lost. Take it out") from None
        raise _unusable(path, f"it is not valid JSON. {error.msg}: line {error.lineno}, column {error.colno}") from None
    except UnicodeError:
        raise _unusable(path, "it is not Unicode text. Save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise _unusable(path, str(error)) from None
    if not isinstance(settings, dict) or not isinstance(settings.get("hooks", {}), dict):
        raise _unusable(path, "it must hold a JSON object, and its `hooks` must be one too")
    return settings


def _unusable(path: Path, cause: str) -> InvalidInput:
    return InvalidInput(f"{path} cannot be used, and was left as it is: {cause}.")


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _hooks_in(group: object) -> list[Any]:
    return _listed(group.get("hooks")) if isinstance(group, dict) else []


def _ours(hook: object) -> Command | None:
    text = hook.get("command") if isinstance(hook, dict) else None
    if isinstance(text, str) and _CLIENT in text:
        with suppress(ValueError):
            words = shlex.split(text)[3:]
            if len(words) == len(Command._fields) and words[1].endswith(_CLIENT):
                return Command(*words)
    return None


def _without_ours(settings: Settings) -> Settings:
    """What held only our hooks goes with them."""
    settings = deepcopy(settings)
    hooks = settings.get("hooks", {})
    for event, groups in list(hooks.items()):
        for group in [group for group in _listed(groups) if any(map(_ours, _hooks_in(group)))]:
            group["hooks"] = [hook for hook in group["hooks"] if not _ours(hook)]
            if not group["hooks"]:
                groups.remove(group)
            if not groups:
                del hooks[event]
            if not hooks:
                del settings["hooks"]
    return settings


def _without_empty_hooks(settings: Settings) -> Settings:
    return {**settings, "hooks": {event: groups for event, groups in settings.get("hooks", {}).items() if groups != []}}


def _laid_out_like(content: bytes | None, settings: Settings) -> bytes:
    """In UTF-8 with no byte order mark, which Gemini CLI cannot read."""
    indent = re.search(rb'\n([ \t]+)"', content or b"")
    text = json.dumps(settings, indent=indent[1].decode() if indent else 2, ensure_ascii=False) + "\n"
    return text.replace("\n", "\r\n" if b"\r\n" in (content or b"") else "\n").encode(errors="backslashreplace")


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    with disk.private_draft(draft) as descriptor:
        disk.write_at(descriptor, 0, [content])
    with suppress(FileNotFoundError):
        draft.chmod(stat.S_IMODE(path.stat().st_mode))
    disk.rename(draft, path)
