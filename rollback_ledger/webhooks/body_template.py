"""A webhook's body, from the operator's Jinja template of JSON.

The template is rendered with a mark in place of each value, and parsed. Only then do the values go into its strings,
so no value can change the shape of the JSON.
"""

import json
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from difflib import get_close_matches
from typing import Any

from jinja2 import (
    ChainableUndefined,
    StrictUndefined,
    TemplateError,
    TemplateSyntaxError,
    Undefined,
    meta,
    nodes,
    pass_context,
)
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from rollback_ledger.webhooks.inert_text import inert, length_of, longest_allowed, shortened
from rollback_schemas.cases import Case
from rollback_schemas.vocabulary import CaseOutcome, CaseReason, CaseStatus, Reversibility

_NAMES = ("case", "change", "id", "link", "time")
_MARK = f"\ue000{secrets.randbits(64)}:"
_MARKS = re.compile(f"{_MARK}(\\d+)\ue001")

_LONGEST_STRING = 3000
"""That of a Slack section. Jira's description may be longer."""
_LONGEST_BY_PLACE = {
    ("fields", "summary"): 255,  # Jira
    ("header", "text", "text"): 150,  # The rest are Slack's, by the type of the block.
    ("button", "text", "text"): 75,
    ("section", "fields", "text"): 2000,
}


class TemplateFailed(ValueError):
    """Its text never holds a value from a case."""


@dataclass(frozen=True)
class _Verbatim:
    value: Any


class _Json(str):
    """Its strings are marks already."""


@dataclass
class _Values:
    link: str
    texts: list[str] = field(default_factory=list)
    verbatim: set[int] = field(default_factory=set)

    def mark(self, text: str, *, verbatim: bool) -> str:
        """The link stays as it is, also where the template has joined it to other text."""
        if verbatim:
            self.verbatim.add(len(self.texts))
            return self._add(text)
        first, *rest = (
            self._add(inert(piece[: _LONGEST_STRING + 1])) for piece in self._unmarked(text).split(self.link)
        )
        return first + "".join(self.mark(self.link, verbatim=True) + piece for piece in rest)

    def marked(self, data: Any, *, verbatim: bool) -> Any:
        if isinstance(data, dict):
            return {
                self.mark(key, verbatim=verbatim): self.marked(each, verbatim=verbatim) for key, each in data.items()
            }
        if isinstance(data, list):
            return [self.marked(each, verbatim=verbatim) for each in data]
        return self.mark(data, verbatim=verbatim) if isinstance(data, str) else data

    def filled(self, data: Any, place: tuple[str, ...] = ()) -> Any:
        if isinstance(data, dict):
            inside = (kind,) if (kind := data.get("type")) in ("header", "button", "section") else place
            return {self._unmarked(key): self.filled(each, (*inside, key)) for key, each in data.items()}
        if isinstance(data, list):
            return [self.filled(each, place) for each in data]
        return self._fitted(data, _LONGEST_BY_PLACE.get(place, _LONGEST_STRING)) if isinstance(data, str) else data

    def _add(self, text: str) -> str:
        self.texts.append(text)
        return f"{_MARK}{len(self.texts) - 1}\ue001"

    def _unmarked(self, text: str) -> str:
        return _MARKS.sub(lambda found: self.texts[int(found[1])], text)

    def _fitted(self, text: str, limit: int) -> str:
        """Only values are shortened, so the template's own words and the link stay."""
        numbers = [int(number) for number in _MARKS.findall(text)]
        cuttable = [self.texts[number] for number in numbers if number not in self.verbatim]
        longest = longest_allowed(cuttable, limit - length_of(self._unmarked(text)) + sum(map(length_of, cuttable)))

        def value(found: re.Match[str]) -> str:
            number = int(found[1])
            return self.texts[number] if number in self.verbatim else shortened(self.texts[number], longest)

        return _MARKS.sub(value, text)


@pass_context
def _output(context: Context, value: Any) -> str:
    if isinstance(value, _Json):
        return value
    verbatim = isinstance(value, _Verbatim)
    data = _plain(value)
    if isinstance(data, bool | int | float):
        return json.dumps(data)  # So that it may stand outside quotes too.
    values: _Values = context["_values"]
    return values.mark(_in_words(data), verbatim=verbatim)


@pass_context
def _to_json(context: Context, value: Any) -> _Json:
    marked = context["_values"].marked(_plain(value), verbatim=isinstance(value, _Verbatim))
    return _Json(json.dumps(marked))


def _plain(value: Any) -> Any:
    if isinstance(value, _Verbatim):
        return _plain(value.value)
    if isinstance(value, Undefined):
        return str(value) or None  # A strict one raises.
    return to_jsonable_python(value, inf_nan_mode="strings", fallback=str)


def _in_words(data: Any) -> str:
    if isinstance(data, dict):
        return ", ".join(f"{key}: {_in_words(each)}" for key, each in data.items())
    if isinstance(data, list):
        return ", ".join(map(_in_words, data))
    return "" if data is None else data if isinstance(data, str) else json.dumps(data)


class _Environment(ImmutableSandboxedEnvironment):
    """A misspelt field is an error. A missing argument is not, since each action has its own."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        return self._lenient(obj, super().getattr(obj, attribute))

    def getitem(self, obj: Any, argument: Any) -> Any:
        return self._lenient(obj, super().getitem(obj, argument))

    @staticmethod
    def _lenient(owner: Any, found: Any) -> Any:
        if isinstance(found, Undefined) and not isinstance(owner, BaseModel):
            return ChainableUndefined("it computes with a value that a case may lack. Use `if` or `| default(...)`")
        return found


_ENVIRONMENT = _Environment(undefined=StrictUndefined, finalize=_output)
_ENVIRONMENT.filters.update(tojson=_to_json, verbatim=_Verbatim)


class BodyTemplate:
    def __init__(self, source: str, changes: Iterable[str]) -> None:
        """Tries it on a sample of each change. Raises `TemplateFailed`."""
        try:
            tree = _ENVIRONMENT.parse(source)
            names = meta.find_undeclared_variables(tree)
            self._template = _ENVIRONMENT.from_string(source)
        except TemplateSyntaxError as error:
            raise TemplateFailed(f"line {error.lineno}: {error.message}") from None
        if unknown := sorted(names.difference(_NAMES)):
            raise TemplateFailed(f"there is no `{unknown[0]}`. There are: {', '.join(_NAMES)}")
        _check_fields(tree)
        self.uses_link = "link" in names
        for change in sorted(changes):
            for case in _samples(change):
                self.render(case=case, change=change, id="0", link="https://console", time=case.opened_at, trial=True)

    def render(self, *, case: Case, change: str, id: str, link: str, time: datetime, trial: bool = False) -> str:
        values = _Values(link)
        try:
            text = self._template.render(case=case, change=change, id=id, link=link, time=time, _values=values)
        except Exception as error:
            why = str(error) if trial or isinstance(error, TemplateError) else type(error).__name__
            raise TemplateFailed(f"when a case is {change}: {why}") from None
        try:
            # Not strict, since a template in TOML's """ quotes has had its \n made into a line break.
            shape = json.loads(text, strict=False)
        except json.JSONDecodeError as error:
            raise TemplateFailed(
                f"when a case is {change}, it does not give JSON: {error.msg} at line {error.lineno}. "
                'Put text in quotes, as in "{{ case.action }}", and no comma after the last item'
            ) from None
        return json.dumps(values.filled(shape), ensure_ascii=False)


def _check_fields(tree: nodes.Template) -> None:
    """In every branch, also those that no sample takes."""
    for access in tree.find_all(nodes.Getattr):
        if isinstance(access.node, nodes.Name) and access.node.name == "case" and access.attr not in Case.model_fields:
            near = get_close_matches(access.attr, Case.model_fields, 1)
            advice = f"Did you mean `{near[0]}`?" if near else f"It has: {', '.join(Case.model_fields)}"
            raise TemplateFailed(f"line {access.lineno}: a case has no `{access.attr}`. {advice}")


def _samples(change: str) -> tuple[Case, Case]:
    """One with as little as a case can have, and one with more."""
    time = datetime(2026, 1, 1, tzinfo=UTC)
    closing = {"status": CaseStatus.CLOSED, "outcome": CaseOutcome.WAIVED, "closed_at": time, "closed_by": "ana"}
    bare = Case(
        id="hire:1",
        run_id="hire",
        step=1,
        app="helpdesk",
        action="ship_laptop",
        reversibility=Reversibility.TRUE_SIDE_EFFECT,
        status=CaseStatus.OPEN,
        reason=CaseReason.IRREVERSIBLE,
        detail="It cannot be undone.",
        failure="The hire was cancelled.",
        next_steps=["Intercept the parcel."],
        args={},
        in_doubt=False,
        opened_at=time,
        due_at=time,
        overdue=change == "overdue",
        revision=1,
    ).model_copy(update={**closing, "note": "It may stay."} if change == "closed" else {})
    more = {"args": {"address": "1 Main St"}, "result": {"tracking": "T1"}, "claimed_by": "ana"}
    return bare, bare.model_copy(update=more)
