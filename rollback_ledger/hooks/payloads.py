"""Reads a hook's payload, whichever agent sent it."""

import json
import os
import re
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from rollback_ledger.hooks.agents import Agent, Moment

_PATCHED_FILE = re.compile(r"^[ \t]*\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+?)\s*$", re.MULTILINE)
_HOOK_CONTEXT = re.compile(r"<hook_context>.*?</hook_context>", re.DOTALL)
_REFUSAL = re.compile(
    r"\s*(?:Error: )?(?:The user doesn't want to proceed|Permission (?:to use|for this) .{0,500}denied"
    r"|Claude requested permissions|PreToolUse:\S+ hook)",
    re.DOTALL,
)


@dataclass(frozen=True)
class Payload:
    agent: Agent
    fields: dict[str, Any]
    root: Path

    @classmethod
    def read(cls, agent: Agent, content: bytes, root: Path) -> "Payload":
        """Raises `ValueError` for what is no JSON object."""
        fields = json.loads(content.decode("utf-8-sig", "surrogateescape"))
        if not isinstance(fields, dict):
            raise ValueError("it is not a JSON object")
        return cls(agent, fields, root)

    @property
    def moment(self) -> Moment | None:
        return self.agent.events.get(_text(self.fields, "hook_event_name"))

    @property
    def conversation(self) -> str:
        """Fit to be a run's id, and a file's name."""
        session = _text(self.fields, "session_id") or "unknown"
        if not re.fullmatch(r"[\w-]{1,100}", session, re.ASCII):
            session = sha256(ascii(session).encode()).hexdigest()[:32]
        return f"{self.agent.name}-{session}"

    @property
    def subagent(self) -> str:
        return _text(self.fields, "agent_id")

    @property
    def prompt(self) -> str:
        return " ".join(_HOOK_CONTEXT.sub("", _text(self.fields, "prompt")).split())

    @property
    def tool(self) -> str:
        return _text(self.fields, "tool_name") or "unknown tool"

    @property
    def call_id(self) -> str:
        return _text(self.fields, "tool_use_id")

    @property
    def replaced_call_id(self) -> str:
        """Codex turns a shell command that only applies a patch into an edit, and says no more of the command."""
        return _text(self.fields, "parent_tool_use_id") if self.tool in self.agent.edit_tools else ""

    @property
    def arguments(self) -> dict[str, Any]:
        arguments = self.fields.get("tool_input")
        return arguments if isinstance(arguments, dict) else {"command": arguments}

    @property
    def fingerprint(self) -> str:
        """Stands in for an id, which Gemini CLI does not give its calls. A user may amend an edit's text."""
        known_by = self.arguments.get("file_path") if self.tool in self.agent.edit_tools else self.arguments
        return sha256(json.dumps([self.tool, known_by], sort_keys=True).encode()).hexdigest()

    @property
    def cwd(self) -> Path:
        folder = _text(self.arguments, "dir_path", "directory", "workdir") if self.tool == self.agent.shell else ""
        return _real(self.root, _text(self.fields, "cwd"), folder)

    @property
    def command(self) -> str:
        return _text(self.arguments, "command")

    @property
    def edited(self) -> list[Path]:
        """The files that an edit names, and those that they lead to. Gemini CLI may correct a path."""
        names = _PATCHED_FILE.findall(self.command) or [_text(self.arguments, "file_path", "notebook_path")]
        names.append(_text(_member(self._response, "returnDisplay"), "filePath"))
        named = [(self.cwd, os.path.expanduser(name)) for name in names if name]  # noqa: PTH111 (it never raises)
        links = [_real(cwd, str(Path(name).parent)) / Path(name).name for cwd, name in named]
        return list(dict.fromkeys([*links, *(_real(cwd, name) for cwd, name in named)]))

    @property
    def found_by_the_edit(self) -> str | None:
        """The file's text just before the edit, if the agent tells."""
        told = self._response.get("originalFile", _member(self._response, "returnDisplay").get("originalContent"))
        return told if isinstance(told, str) else None

    @property
    def has_failed(self) -> bool:
        return self.fields.get("hook_event_name") == "PostToolUseFailure" or bool(self._response.get("error"))

    @property
    def is_remote(self) -> bool:
        return self.fields.get("tool_target_is_remote") is True

    @property
    def is_in_the_background(self) -> bool:
        """Claude Code also moves a command there that takes too long."""
        asked = any(self.arguments.get(name) for name in ("run_in_background", "is_background"))
        told = re.search(r"^Background PIDs: \d|moved to background", _text(self._response, "llmContent"), re.MULTILINE)
        return asked or told is not None or bool(self._response.get("backgroundTaskId"))

    @property
    def seconds_taken(self) -> float | None:
        """By the tool itself, without the wait for permission. Only Claude Code tells."""
        milliseconds = self.fields.get("duration_ms")
        return milliseconds / 1000 if isinstance(milliseconds, int | float) else None

    @property
    def batch(self) -> dict[str, bool]:
        """The ids of the calls that have ended, and whether the model was told that each was refused."""
        calls = self.fields.get("tool_calls")
        return {
            _text(call, "tool_use_id"): _REFUSAL.match(_text(call, "tool_response")) is not None
            for call in (calls if isinstance(calls, list) else ())
            if isinstance(call, dict)
        }

    @property
    def _response(self) -> dict[str, Any]:
        return _member(self.fields, "tool_response")


def _text(fields: dict[str, Any], *names: str) -> str:
    return next((value for name in names if isinstance(value := fields.get(name), str) and value), "")


def _member(fields: dict[str, Any], name: str) -> dict[str, Any]:
    return value if isinstance(value := fields.get(name), dict) else {}


def _real(folder: Path, *names: str) -> Path:
    return Path(os.path.realpath(folder.joinpath(*names)))
