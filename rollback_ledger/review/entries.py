"""A catalog's tags as plain values, which are the same in every process."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from rollback_ledger.tools import ToolCatalog
from rollback_ledger.tools.json_text import TEXT_FIELD
from rollback_producers.action import Action
from rollback_producers.catalog import Catalog
from rollback_schemas.vocabulary import Method, Reversibility

Kind = Literal["true_side_effect", "stateful_external", "file_state", "read_only"]
"""From the class that claims least to the one that claims most."""

_UNDO_OPTION = {Method.UNDO: "undo", Method.SNAPSHOT: "restore", Method.PROBE: "reverse", Method.EXTERNAL: "reverse"}
_TIMING_OF_ALL = ("timeout", "respond_within")


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", populate_by_name=True, allow_inf_nan=False)


class Entry(Strict):
    """One tag. Durations are in seconds, and include the defaults, so that an upgrade cannot change one unseen."""

    kind: Kind = Field(alias="class")
    tools: str | None = None
    """The name or glob that a tool's tag covers."""
    handlers: dict[str, str] = {}
    timing: dict[str, int | float] = {}
    next_steps: list[str] = []
    redact: list[str] = []
    ignore: list[str] = []
    creates: bool = False
    independent: bool = False
    require_snapshot: bool = False
    defer: bool = False
    owner: str | None = None
    rationale: str | None = None
    review_every: int | float | None = Field(default=None, gt=0)

    @property
    def learns_its_effect(self) -> bool:
        """An external snapshot without `expect` takes whatever it reads after the action for the action's work."""
        return self.kind == "stateful_external" and "snapshot" in self.handlers and "expect" not in self.handlers


class Tags(Strict):
    app: str
    strict: bool = False
    fail_on_error: bool = False
    actions: dict[str, Entry]


def tags_of(catalog: Catalog) -> Tags:
    entries = list(_entries(catalog))
    uses = Counter(name for name, _ in entries)
    actions = {name if uses[name] == 1 else f"{name} ({entry.kind})": entry for name, entry in entries}
    flags = (
        {"strict": catalog.strict, "fail_on_error": catalog.fail_on_error} if isinstance(catalog, ToolCatalog) else {}
    )
    return Tags(app=catalog.name, actions=dict(sorted(actions.items())), **flags)


def _entries(catalog: Catalog) -> Iterator[tuple[str, Entry]]:
    for action in catalog:
        yield action.name, Entry.model_validate(_fields(action) | _notes(action.notes))
    for tag in catalog.tags if isinstance(catalog, ToolCatalog) else ():
        fields: dict[str, Any] = {"kind": tag.kind} if tag.action is None else _fields(tag.action)
        if isinstance(template := tag.options.get("resource"), str):
            fields["handlers"]["resource"] = template
        entry = Entry.model_validate(fields | _notes(tag.notes) | {"tools": tag.pattern, "defer": tag.defer})
        yield tag.name if tag.when is None else f"{tag.name} when {tag.when}", entry


def _fields(action: Action) -> dict[str, Any]:
    functions = {
        _UNDO_OPTION.get(action.method, ""): action.undo,
        "probe": action.probe,
        "snapshot": action.snapshot,
        "expect": action.expect,
        "resource": action.resource,
    }
    handlers = {option: _name_of(function) for option, function in functions.items() if function is not None}
    if action.method is Method.EXTERNAL:
        handlers["probe"] = "EXTERNAL"
    timing = {name: _tidy(value) for name, value in action.terms.spelled_out().items()}
    if action.reversibility is Reversibility.TRUE_SIDE_EFFECT:
        timing = {name: timing[name] for name in _TIMING_OF_ALL}
    elif action.reversibility is Reversibility.FILE_STATE:
        del timing["settle"]
    return {
        "kind": str(action.reversibility),
        "handlers": handlers,
        "timing": timing,
        "next_steps": action.next_steps,
        "redact": sorted(action.redact),
        "ignore": [name for name in action.ignore if name != TEXT_FIELD],
        "creates": action.creates,
        "independent": action.independent,
        "require_snapshot": action.require_snapshot,
    }


def _notes(notes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _tidy(notes[name]) for name in ("owner", "rationale", "review_every") if name in notes}


def _tidy(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _name_of(function: object) -> str:
    while isinstance(function, partial):
        function = function.func
    named: Any = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{named.__qualname__}"
