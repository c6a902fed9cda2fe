"""Handlers that a policy file spells out as calls of an MCP server's own tools."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from rollback_ledger.tools import json_text, templates
from rollback_ledger.tools.calls import ToolError, from_text
from rollback_ledger.tools.loose_values import as_json
from rollback_ledger.tools.tags import one_of
from rollback_producers.errors import NotApplied
from rollback_producers.step import Step
from rollback_schemas.vocabulary import Seen

if TYPE_CHECKING:
    from rollback_ledger.tools.mcp_client.standalone import Standalone

logger = logging.getLogger("rollback_ledger")

CallTool = Callable[[str, dict[str, Any]], Awaitable[dict[str, Any]]]
"""Takes a tool's name and arguments, and returns MCP's result as it is on the wire."""

_KEYS = {
    "undo": (),
    "reverse": (),
    "restore": ("if_absent",),
    "snapshot": ("field", "absent"),
    "probe": ("field", "applied", "reversed", "changed"),
}
_STATES = {"applied": Seen.APPLIED, "reversed": Seen.REVERSED, "changed": Seen.CHANGED}
_TESTS = ("equals", "contains", "lacks", "error")
_ROOTS = ("args", "result", "before", "run_id", "idempotency_key")


@dataclass(eq=False)
class ServerLink:
    """The way to the server: the proxy's own connection, or else a process that is started when it is needed."""

    command: list[str] | None = None
    connection: CallTool | None = None
    _started: dict[asyncio.AbstractEventLoop, "Standalone"] = field(default_factory=dict)
    _warned: bool = False

    def available(self) -> bool:
        found = self.connection is not None or self.command is not None
        if not found and not self._warned:
            self._warned = True
            logger.warning("Steps that need the MCP server are left to a proxy. Set `server` in the policy file.")
        return found

    async def call(self, tool: str, args: dict[str, Any]) -> dict[str, Any]:
        if self.connection is not None:
            return await self.connection(tool, args)
        from rollback_ledger.tools.mcp_client.standalone import Standalone

        loop = asyncio.get_running_loop()
        if loop not in self._started or not self._started[loop].is_open:
            self._started = {other: server for other, server in self._started.items() if server.is_open}
            self._started[loop] = Standalone(self.command or [])
        return await self._started[loop].call(tool, args)


def text_of(result: Mapping[str, Any]) -> str:
    blocks = [block for block in result.get("content") or () if isinstance(block, dict)]
    return "\n".join(block["text"] for block in blocks if isinstance(block.get("text"), str))


def value_of(result: Mapping[str, Any]) -> Any:
    """What a tool returned: its structured content, or else its text, which is parsed if it is JSON."""
    structured = result.get("structuredContent")
    return from_text(text_of(result)) if structured is None else structured


@dataclass
class ServerCall:
    """One handler. An answer that the policy does not describe raises, so it is never taken for a reading."""

    role: str
    spec: dict[str, Any]
    server: ServerLink = field(repr=False)
    ignore: tuple[str, ...] = ()
    """For a snapshot: its tag's `ignore`."""

    def __post_init__(self) -> None:
        self.spec = _checked(self.role, self.spec)
        # Catalog locks name a handler by these.
        self.__module__, self.__qualname__ = "mcp", json.dumps(self.spec, sort_keys=True)

    async def __call__(self, step: Step) -> Any:
        spec, values = self.spec, StepValues(step)
        if self.role == "restore" and step.before is None and "if_absent" in spec:
            spec = spec["if_absent"]
        result = await self.server.call(spec["tool"], templates.fill(spec.get("args", {}), values))
        if self.role == "probe":
            return self._seen(result, values)
        if self.role == "snapshot":
            return self._as_recorded(self._snapshot(result), step.before)
        if result.get("isError"):
            raise ToolError(f"{spec['tool']} failed: {text_of(result)}")
        return None

    def _seen(self, result: Mapping[str, Any], values: Mapping[str, Any]) -> Seen:
        tests = {seen: templates.fill(self.spec[name], values) for name, seen in _STATES.items() if name in self.spec}
        passed = [seen for seen, test in tests.items() if self._passes(result, test)]
        if len(passed) != 1:
            fits = "more than one" if passed else "none"
            raise ToolError(f"The answer of {self.spec['tool']} fits {fits} of the probe's tests: {text_of(result)}")
        return passed[0]

    def _passes(self, result: Mapping[str, Any], test: Mapping[str, Any]) -> bool:
        if result.get("isError") or "error" in test:
            return bool(result.get("isError")) and "error" in test and str(test["error"]) in text_of(result)
        value = self._value(result)
        if "equals" in test:
            return bool(value == test["equals"])
        return _holds(value, test["contains"]) if "contains" in test else not _holds(value, test["lacks"])

    def _snapshot(self, result: Mapping[str, Any]) -> Any:
        if result.get("isError"):
            if "absent" in self.spec and self.spec["absent"] in text_of(result):
                return None
            raise ToolError(f"{self.spec['tool']} failed: {text_of(result)}")
        # Plain text is kept as it is, since a restore must give back the same characters.
        as_text = "field" not in self.spec and result.get("structuredContent") is None
        if as_text and any(block.get("type") != "text" for block in result.get("content") or ()):
            raise ToolError(f"{self.spec['tool']} returned something other than text, which cannot be a snapshot.")
        value = text_of(result) if as_text else self._value(result)
        if "\ufffd" in json.dumps(value, ensure_ascii=False):
            raise ToolError(f"{self.spec['tool']} could not decode what it read, so a restore would damage it.")
        return value

    def _as_recorded(self, value: Any, before: Any) -> Any:
        # A step keeps the form that it began with, though the policy may have changed since.
        if json_text.text_in(before) is not None:
            return json_text.with_fields(value)
        if not self.ignore or isinstance(before, str):
            return value
        value = json_text.with_fields(value)
        if before is None and (problem := json_text.out_of_reach(value, self.ignore)):
            raise NotApplied(f"`ignore` cannot work on the answer of {self.spec['tool']}: {problem}.")
        return value

    def _value(self, result: Mapping[str, Any]) -> Any:
        value = value_of(result)
        for key in self.spec["field"].split(".") if "field" in self.spec else ():
            try:
                value = value[int(key) if isinstance(value, list) else key]
            except (LookupError, TypeError, ValueError):
                raise ToolError(f"The answer of {self.spec['tool']} has no field {self.spec['field']}.") from None
        return value


@dataclass
class Expected:
    """An `expect` handler that is a template."""

    template: Any
    has_fields: bool = False
    """Whether its snapshot records JSON text with its fields."""

    def __post_init__(self) -> None:
        templates.check(self.template, ("args", "before"))
        self.__module__, self.__qualname__ = "value", json.dumps(self.template, sort_keys=True)

    def __call__(self, step: Step) -> Any:
        value = templates.fill(self.template, StepValues(step))
        return json_text.with_fields(value) if self.has_fields else value


class StepValues(dict[str, Any]):
    """Asks the step only for what a template uses, since the ledger notes what a handler went by."""

    def __init__(self, step: Step) -> None:
        self._step = step

    def __missing__(self, root: str) -> Any:
        # Using a result or snapshot that the step lacks is an error, and not a null.
        if root not in _ROOTS or (value := getattr(self._step, root)) is None:
            raise KeyError(root)
        if root == "args":
            return templates.JsonView(value)
        return json_text.for_templates(as_json(value)) if root == "before" else as_json(value)


def _holds(whole: Any, part: Any) -> bool:
    """Raises where the two could never match, since `lacks` would then read as "reversed" whatever the state."""
    if isinstance(whole, str) and isinstance(part, str):
        return part in whole
    if isinstance(whole, list) and all(_comparable(item, part) for item in whole):
        return any(part.items() <= item.items() if isinstance(part, dict) else item == part for item in whole)
    raise ToolError(f"The probe cannot look for {part!r} in {whole!r}. Check its `field`, and the type of the value.")


def _comparable(item: Any, part: Any) -> bool:
    if isinstance(part, dict):
        return isinstance(item, dict) and all(key in item and _comparable(item[key], part[key]) for key in part)
    return type(item) is type(part) or {type(item), type(part)} == {int, float}


def _checked(role: str, written: object) -> dict[str, Any]:
    if not isinstance(written, dict):
        raise ValueError('it must be a table such as {tool = "name", args = {...}}')
    spec = {one_of(key, ("tool", "args", *_KEYS[role]), "key"): value for key, value in written.items()}
    for key in ("tool", "applied", "reversed") if role == "probe" else ("tool",):
        if key not in spec:
            raise ValueError(f"it lacks `{key}`")
    for key in spec.keys() & {"tool", "field", "absent"}:
        if not isinstance(spec[key], str) or not spec[key].strip():
            raise ValueError(f"`{key}` must be text that is not blank")
    if not isinstance(spec.get("args", {}), dict):
        raise ValueError('`args` must be a table such as {path = "{args[path]}"}')
    templates.check(spec.get("args", {}), _ROOTS)
    for state in spec.keys() & _STATES.keys():
        spec[state] = _checked_test(state, spec[state])
    if "if_absent" in spec:
        spec["if_absent"] = _checked("undo", spec["if_absent"])
    return spec


def _checked_test(state: str, written: object) -> dict[str, Any]:
    if not isinstance(written, dict) or len(written) != 1:
        raise ValueError(f"`{state}` must be a table with one of: {', '.join(_TESTS)}")
    [(name, value)] = written.items()
    name = one_of(name, _TESTS, "test")
    if name != "equals" and value == "":
        raise ValueError(f"`{state}.{name}` is empty, so it would not tell one answer from another")
    templates.check(value, _ROOTS)
    return {name: value}
