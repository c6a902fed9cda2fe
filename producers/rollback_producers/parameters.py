"""An action's parameters: the arguments of a call by name, and the annotations by which they are recorded."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, get_args, get_origin, get_type_hints

from rollback_producers.forks import cached_property
from rollback_producers.values import Codec, Role

_UNTYPED = Codec()
_FRAMEWORKS = ("agents", "langchain", "langchain_core", "langgraph", "mcp", "pydantic_ai")


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Since Python 3.14 an annotation may name, without quotes, what is defined later or only for type checkers."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


class Parameters:
    """Annotations are resolved at first use, when the names that they refer to exist."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._signature = signature = signature_of(function)
        parameters = signature.parameters.values()
        are_plain = all(parameter.kind is parameter.POSITIONAL_OR_KEYWORD for parameter in parameters)
        self._plain = tuple(signature.parameters) if are_plain else None
        self._keywords = next((one.name for one in parameters if one.kind is one.VAR_KEYWORD), None)

    def by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if not kwargs and self._plain is not None and len(args) == len(self._plain):
            return dict(zip(self._plain, args, strict=True))
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        values = dict(bound.arguments)
        if self._keywords is not None:
            values.update(values.pop(self._keywords))
        return values

    def as_call(self, values: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Arguments by name, in the shape that the function takes."""
        left = dict(values)
        named = {name: left.pop(name) for name in self._signature.parameters if name in left}
        if self._keywords is not None:
            named[self._keywords] = left
        bound = inspect.BoundArguments(self._signature, named)
        return bound.args, bound.kwargs

    def codec(self, name: str) -> Codec:
        return self._codecs.get(name, _UNTYPED)

    def is_injected(self, name: str) -> bool:
        """Whether an agent framework fills it in, with its state or settings."""
        return _names_a_framework(self._annotations.get(name))

    @cached_property
    def result_codec(self) -> Codec:
        return Codec(_resolve(self._signature.return_annotation, self._function), Role.RESULT)

    @cached_property
    def _codecs(self) -> dict[str, Codec]:
        return {name: Codec(annotation) for name, annotation in self._annotations.items()}

    @cached_property
    def _annotations(self) -> dict[str, Any]:
        annotations = {}
        for name, parameter in self._signature.parameters.items():
            annotation = _resolve(parameter.annotation, self._function)
            if parameter.kind is parameter.VAR_POSITIONAL:
                annotation = tuple[annotation, ...]  # type: ignore[valid-type]
            if parameter.kind is not parameter.VAR_KEYWORD:
                annotations[name] = annotation
        return annotations


def snapshot_codec(snapshot: Callable[..., Any]) -> Codec:
    return Codec(_resolve(signature_of(snapshot).return_annotation, snapshot), Role.SNAPSHOT)


def wanted_arguments(function: Callable[..., Any]) -> tuple[str, ...] | None:
    """The arguments that a `resource` function asks for by name, or `None` if it takes them all."""
    parameters = signature_of(function).parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return None
    return tuple(parameter.name for parameter in parameters if parameter.default is parameter.empty)


def _resolve(annotation: Any, function: Callable[..., Any]) -> Any:
    """One annotation at a time, so that one which names a type-checking import does not spoil the others."""
    if annotation is not inspect.Signature.empty:
        holder = type("Holder", (), {"__annotations__": {"value": annotation}})
        with suppress(Exception):
            namespace = getattr(inspect.unwrap(function), "__globals__", {})
            return get_type_hints(holder, namespace, {}, include_extras=True)["value"]
    return Any


def _names_a_framework(annotation: Any) -> bool:
    named = get_origin(annotation) or annotation
    module = (named if isinstance(named, type) else type(named)).__module__
    return module.partition(".")[0] in _FRAMEWORKS or any(map(_names_a_framework, get_args(annotation)))
