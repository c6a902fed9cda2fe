"""Checks a declaration and builds its action. Every mistake is found here, at import."""

import inspect
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from enum import Enum
from typing import Any, Final

from rollback_producers import next_steps
from rollback_producers.action import Action
from rollback_producers.clock import to_seconds
from rollback_producers.errors import DeclarationError
from rollback_producers.parameters import signature_of, wanted_arguments
from rollback_schemas.events import Terms
from rollback_schemas.limits import check_name
from rollback_schemas.vocabulary import Method, Reversibility


class External(Enum):
    EXTERNAL = "external"


EXTERNAL: Final = External.EXTERNAL
"""As `probe=`, leaves the reading to an outside poller."""

_HANDLERS = ("undo", "reverse", "probe", "snapshot", "restore", "expect")
_DURATIONS = ("settle", "confirm_within", "watch_for", "poll_every", "timeout", "respond_within")
_NOTES = ("owner", "rationale", "review_every")
_FOR_ALL = {*_NOTES, "name", "next_steps", "resource", "redact", "timeout", "respond_within"}
_FOR_SNAPSHOTS = ("snapshot", "restore", "expect", "ignore", "require_snapshot")
_FOR_UNDOING = {*_FOR_ALL, *_FOR_SNAPSHOTS, "independent", "attempts", "confirm_within", "watch_for", "poll_every"}
_OPTIONS = {
    Reversibility.FILE_STATE: {*_FOR_UNDOING, "undo", "creates"},
    Reversibility.STATEFUL_EXTERNAL: {*_FOR_UNDOING, "reverse", "probe", "settle", "creates"},
    Reversibility.TRUE_SIDE_EFFECT: {*_FOR_ALL, "creates"},
}
# The handlers that each way of undoing needs, and those that it may have besides.
_WAYS: dict[Reversibility, list[tuple[Method, tuple[str, ...], tuple[str, ...]]]] = {
    Reversibility.FILE_STATE: [(Method.UNDO, ("undo",), ()), (Method.SNAPSHOT, ("snapshot", "restore"), ("expect",))],
    Reversibility.STATEFUL_EXTERNAL: [
        (Method.PROBE, ("reverse", "probe"), ()),
        (Method.SNAPSHOT, ("snapshot", "restore"), ("expect",)),
    ],
    Reversibility.TRUE_SIDE_EFFECT: [(Method.NONE, (), ())],
}


def build_action(function: Callable[..., Any], reversibility: Reversibility, options: Mapping[str, Any]) -> Action:
    given = {option: value for option, value in options.items() if value is not None}
    name = given.get("name", getattr(function, "__name__", None))
    try:
        if name is None or name == "<lambda>":
            raise ValueError("it has no name of its own. Give it `name=`")
        check_name(name, "action name")
        _check_options(reversibility, given)
        _check_function(function)
        method = _method(reversibility, given)
        parameters = _parameters(function)
        return Action(
            name=name,
            reversibility=reversibility,
            method=method,
            function=function,
            terms=_terms(reversibility, given),
            undo=given.get("undo") or given.get("reverse") or given.get("restore"),
            probe=given["probe"] if method is Method.PROBE else None,
            snapshot=given.get("snapshot"),
            expect=given.get("expect"),
            next_steps=_next_steps(reversibility, given, parameters),
            resource=_resource(given, parameters),
            redact=_redact(given, parameters),
            creates=bool(given.get("creates")),
            independent=_flag(given, "independent"),
            ignore=_ignore(method, given),
            require_snapshot=_require_snapshot(method, given),
            notes=_notes(given),
        )
    except ValueError as error:
        problem = str(error).rstrip(".")
        raise DeclarationError(
            f"The {reversibility} action {name or function!r} is declared wrongly: {problem}."
        ) from None


def _check_options(reversibility: Reversibility, given: Mapping[str, Any]) -> None:
    for option in given.keys() - _OPTIONS[reversibility]:
        if reversibility is Reversibility.TRUE_SIDE_EFFECT and option in _HANDLERS:
            raise ValueError(f"it cannot be undone, so `{option}=` is refused. If it can, give it another class")
        close = get_close_matches(option, _OPTIONS[reversibility], n=1)
        hint = f"Did you mean `{close[0]}=`" if close else f"It takes: {', '.join(sorted(_OPTIONS[reversibility]))}"
        raise ValueError(f"this class has no option `{option}=`. {hint}")


def _check_function(function: Callable[..., Any]) -> None:
    if not callable(function):
        raise ValueError("it is not a function")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ValueError("a generator would do its work after its step has ended. Use a plain or async function")


def _method(reversibility: Reversibility, given: Mapping[str, Any]) -> Method:
    handlers = {name for name in _HANDLERS if name in given}
    for name in sorted(handlers):
        if not (name == "probe" and given[name] is EXTERNAL):
            _check_handler(name, given[name])
    ways = _WAYS[reversibility]
    method, needed, optional = max(ways, key=lambda way: len(handlers & {*way[1], *way[2]}))
    choices = ", or ".join(" + ".join(f"`{name}=`" for name in way[1]) for way in ways)
    if extra := sorted(handlers - {*needed, *optional}):
        raise ValueError(f"`{extra[0]}=` belongs to the other way of undoing. Declare either {choices}")
    if missing := [f"`{name}=`" for name in needed if name not in handlers]:
        raise ValueError(f"it lacks {' and '.join(missing)}. Declare either {choices}")
    return Method.EXTERNAL if given.get("probe") is EXTERNAL else method


def _check_handler(name: str, handler: Any) -> None:
    try:
        signature_of(handler).bind(None)
    except (TypeError, ValueError):
        raise ValueError(f"`{name}=` must be a function that takes one Step") from None
    if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
        raise ValueError(f"`{name}=` is a generator, which would return without doing its work")


def _terms(reversibility: Reversibility, given: Mapping[str, Any]) -> Terms:
    values: dict[str, Any] = {} if reversibility is Reversibility.STATEFUL_EXTERNAL else {"settle": 0.0}
    for name in _DURATIONS:
        if name in given:
            values[name] = to_seconds(given[name], name, zero_allowed=name in ("settle", "watch_for"))
    if "attempts" in given:
        if type(given["attempts"]) is not int or not 1 <= given["attempts"] <= 1000:
            raise ValueError(f"`attempts` must be a whole number from 1 to 1000, not {given['attempts']!r}")
        values["attempts"] = given["attempts"]
    terms = Terms(**values)
    if terms.confirm_within <= terms.settle:
        raise ValueError(
            f"`confirm_within` ({terms.confirm_within:g} s) must be longer than `settle` ({terms.settle:g} s)"
        )
    if terms.watch_for and "undo" in given:
        raise ValueError("`watch_for=` needs something to read with. Declare `snapshot=` + `restore=`")
    return terms


def _notes(given: Mapping[str, Any]) -> dict[str, Any]:
    notes = {name: given[name] for name in _NOTES if name in given}
    for name, value in notes.items():
        if name == "review_every":
            notes[name] = to_seconds(value, name)
        elif not isinstance(value, str):
            raise ValueError(f"`{name}=` must be a string")
    return notes


class _AnyName(tuple[str, ...]):
    """The parameters of a function that takes `**kwargs`."""

    def __contains__(self, name: object) -> bool:
        return True


def _parameters(function: Callable[..., Any]) -> tuple[str, ...]:
    parameters = signature_of(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return _AnyName(parameters) if takes_any else tuple(parameters)


def _strings(given: Mapping[str, Any], option: str) -> tuple[str, ...]:
    value = given.get(option, ())
    items = (value,) if isinstance(value, str) else value
    if not isinstance(items, list | tuple | set | frozenset) or not all(
        isinstance(i, str) and i.strip() for i in items
    ):
        raise ValueError(f"`{option}=` must be a list of strings that are not blank")
    return tuple(items)


def _next_steps(reversibility: Reversibility, given: Mapping[str, Any], parameters: tuple[str, ...]) -> tuple[str, ...]:
    templates = _strings(given, "next_steps")
    if not templates and reversibility is Reversibility.TRUE_SIDE_EFFECT:
        raise ValueError("it lacks `next_steps=`, which tell a person what to do since no call can undo it")
    for template in templates:
        try:
            next_steps.check(template, parameters)
        except ValueError as error:
            raise ValueError(f"in `next_steps`, {template!r}: {error}") from None
    return templates


def _flag(given: Mapping[str, Any], option: str) -> bool:
    value = given.get(option, False)
    if not isinstance(value, bool):
        raise ValueError(f"`{option}` must be true or false, without quotes, not {value!r}")
    return value


def _require_snapshot(method: Method, given: Mapping[str, Any]) -> bool:
    required = _flag(given, "require_snapshot")
    if required and method is not Method.SNAPSHOT:
        raise ValueError("`require_snapshot=` needs a snapshot. Declare `snapshot=` + `restore=`")
    return required


def _ignore(method: Method, given: Mapping[str, Any]) -> tuple[str, ...]:
    fields = _strings(given, "ignore")
    if fields and method is not Method.SNAPSHOT:
        raise ValueError("`ignore=` names fields of a snapshot. Declare `snapshot=` + `restore=`")
    for name in fields:
        check_name(name, "field in `ignore=`")
        if "," in name or "[" in name:
            raise ValueError(f'`ignore=` has {name!r}. List one dotted path for each field, as in ["etag", "items.at"]')
        if not name.strip("*?."):
            raise ValueError(f"`ignore=` has {name!r}, which would leave nothing to compare")
    return tuple(sorted(set(fields)))


def _redact(given: Mapping[str, Any], parameters: tuple[str, ...]) -> frozenset[str]:
    names = _strings(given, "redact")
    _check_named("redact", names, parameters)
    return frozenset(names)


def _resource(given: Mapping[str, Any], parameters: tuple[str, ...]) -> Callable[..., Any] | None:
    resource: Callable[..., Any] | None = given.get("resource")
    if resource is not None:
        if not callable(resource) or inspect.iscoroutinefunction(resource):
            raise ValueError("`resource=` must be a plain function of the arguments, such as `lambda device: device`")
        _check_named("resource", wanted_arguments(resource) or (), parameters)
    return resource


def _check_named(option: str, names: tuple[str, ...], parameters: tuple[str, ...]) -> None:
    for name in names:
        if name not in parameters:
            there_are = ", ".join(parameters) or "none"
            raise ValueError(f"`{option}=` names {name!r}, which is not a parameter. There are: {there_are}")
