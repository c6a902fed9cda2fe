"""A declared action: its class, handlers and terms, and how its values are recorded."""

import inspect
import json
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from typing import Any, NamedTuple, get_type_hints

from rollback_producers.secrets import MASK, Withheld, scrub, scrub_json, texts_in, withhold
from rollback_producers.site import Site
from rollback_producers.step import Arguments, Step
from rollback_producers.values import Codec
from rollback_schemas.commands import Command
from rollback_schemas.errors import InvalidInput
from rollback_schemas.events import Terms
from rollback_schemas.snapshots import without
from rollback_schemas.vocabulary import Method, Reversibility, Seen

Handler = Callable[[Step], Any]
Guard = Callable[[Step], AbstractContextManager[object]]

_LONGEST_RESOURCE = 1_000
_UNTYPED = Codec()


class RecordedCall(NamedTuple):
    """The arguments of one call, as the log will hold them."""

    args: dict[str, Any]
    withheld: tuple[str, ...]
    resource: str | None
    secrets: set[str]
    """Never recorded: only used to mask them in results and errors."""


def _no_guard(step: Step) -> AbstractContextManager[object]:
    return nullcontext()


@dataclass(frozen=True, eq=False)
class Action:
    name: str
    reversibility: Reversibility
    method: Method
    function: Callable[..., Any]
    terms: Terms
    undo: Handler | None = None
    """The declared `undo`, `reverse` or `restore`."""
    probe: Handler | None = None
    snapshot: Handler | None = None
    expect: Handler | None = None
    next_steps: tuple[str, ...] = ()
    resource: Callable[..., Any] | None = None
    redact: frozenset[str] = frozenset()
    creates: bool = False
    independent: bool = False
    ignore: tuple[str, ...] = ()
    untagged: bool = False
    verifies_itself: bool = False
    """A connector's action that returns only once it has seen its change, and whose snapshots hold no content."""
    guard: Guard = _no_guard
    """A connector's own lock, held around a file action and around its undo."""
    notes: dict[str, Any] = field(default_factory=dict)
    """For those who review the tags. The ledger does not act on these."""

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @property
    def has_guard(self) -> bool:
        return self.guard is not _no_guard

    @cached_property
    def undoes_without_blocking(self) -> bool:
        """Whether its commands can be carried out on an event loop."""
        handlers = filter(None, (self.undo, self.probe, self.snapshot))
        return not self.has_guard and all(map(inspect.iscoroutinefunction, handlers))

    def record_call(self, args: tuple[Any, ...], kwargs: dict[str, Any], secrets: set[str]) -> RecordedCall:
        """`secrets` has those that the run has met so far, and gets the ones in these arguments."""
        values = self._by_name(args, kwargs)
        recorded: dict[str, Any] = {}
        for name, value in values.items():
            if name in self.redact:
                secrets.update(texts_in(value))
                recorded[name] = MASK
            else:
                codec = self._codecs.get(name, _UNTYPED)
                recorded[name] = codec.encode(value, f"The argument {name} of {self.name}", secrets)
        withheld: tuple[str, ...] = ()
        if secrets or self.redact:
            recorded = {name: scrub_json(value, secrets) for name, value in recorded.items()}
            withheld = tuple(name for name, value in recorded.items() if MASK in json.dumps(value))
        return RecordedCall(recorded, withheld, self._resource_of(values, recorded, secrets), secrets)

    def record_result(self, result: Any, secrets: set[str]) -> tuple[Any, bool]:
        """The result as JSON, and whether a secret was masked in it."""
        recorded = self._result_codec.encode(result, f"The result of {self.name}", secrets)
        if not secrets:
            return recorded, False
        recorded = scrub_json(recorded, secrets)
        return recorded, MASK in json.dumps(recorded)

    def record_snapshot(self, snapshot: Any, known_secrets: set[str] | None = None) -> Any:
        secrets: set[str] = set()
        recorded = self._snapshot_codec.encode(snapshot, f"The snapshot of {self.name}", secrets)
        if secrets or (known_secrets and scrub_json(recorded, known_secrets) != recorded):
            # Masked, two different states would compare as equal.
            raise InvalidInput(f"The snapshot of {self.name} holds a secret. Snapshot a version number or a hash.")
        return recorded

    def compare(self, recorded: Any, before: Any, expected: tuple[Any, ...], ignore: tuple[str, ...]) -> Seen:
        """What a fresh snapshot means, given the earlier ones (rule 6)."""
        if self.same_snapshot(recorded, before, ignore):
            return Seen.REVERSED
        return Seen.APPLIED if any(self.same_snapshot(recorded, one, ignore) for one in expected) else Seen.CHANGED

    def same_snapshot(self, one: Any, other: Any, ignore: tuple[str, ...]) -> bool:
        one, other = without(one, ignore), without(other, ignore)
        # Equal values can have unequal JSON: a set has no order.
        return bool(one == other or self._snapshot_codec.decode(one) == self._snapshot_codec.decode(other))

    def restore_args(self, args: dict[str, Any], withheld: tuple[str, ...]) -> Arguments:
        values: dict[str, Any] = {}
        for name, data in args.items():
            where = f"The argument {name}"
            if name in withheld and data == MASK:
                values[name] = Withheld(where)
            else:
                value = self._codecs.get(name, _UNTYPED).decode(data)
                values[name] = withhold(value, f"Part of the argument {name}") if name in withheld else value
        return Arguments(values)

    def restore_result(self, result: Any, masked: bool) -> Any:
        value = None if result is None else self._result_codec.decode(result)
        return withhold(value, "Part of the result") if masked else value

    def restore_snapshot(self, recorded: Any) -> Any:
        return self._snapshot_codec.decode(recorded)

    def restore_call(self, args: dict[str, Any], withheld: tuple[str, ...]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Recorded arguments, in the shape that the function takes."""
        values = dict(self.restore_args(args, withheld))
        named = {name: values.pop(name) for name in self.signature.parameters if name in values}
        if self._keywords_parameter is not None:
            named[self._keywords_parameter] = values
        bound = inspect.BoundArguments(self.signature, named)
        return bound.args, bound.kwargs

    def step_for(self, command: Command, site: Site) -> Step:
        return Step(
            id=command.step_id,
            run_id=command.run_id,
            action=command.action,
            args=self.restore_args(command.args, command.withheld),
            idempotency_key=command.idempotency_key,
            result=self.restore_result(command.result, command.result_masked),
            before=self.restore_snapshot(command.before) if self.snapshot else None,
            in_doubt=command.in_doubt,
            _site=site,
        )

    def _by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if not kwargs and self._plain_parameters is not None and len(args) == len(self._plain_parameters):
            return dict(zip(self._plain_parameters, args, strict=True))
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}(): {error}") from None
        bound.apply_defaults()
        values = dict(bound.arguments)
        if self._keywords_parameter is not None:
            values.update(values.pop(self._keywords_parameter))
        return values

    @cached_property
    def _plain_parameters(self) -> tuple[str, ...] | None:
        parameters = self.signature.parameters
        return tuple(parameters) if all(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters.values()) else None

    def _resource_of(self, values: dict[str, Any], recorded: dict[str, Any], secrets: set[str]) -> str | None:
        if self.resource is not None:
            wanted = self._resource_parameters
            named = self.resource(**(values if wanted is None else {name: values[name] for name in wanted}))
            if named is None:
                return None
            named = _UNTYPED.encode(named, f"The resource of {self.name}", secrets)
            text = scrub(named if isinstance(named, str) else json.dumps(named, sort_keys=True), secrets)
        elif self.reversibility is Reversibility.STATEFUL_EXTERNAL:
            text = f"{self.name} {json.dumps(recorded, sort_keys=True)}"
        else:
            return None
        return text if len(text) <= _LONGEST_RESOURCE else f"{text[:100]}… {blake2b(text.encode()).hexdigest()}"

    @cached_property
    def _resource_parameters(self) -> tuple[str, ...] | None:
        return None if self.resource is None else wanted_arguments(self.resource)

    @cached_property
    def _keywords_parameter(self) -> str | None:
        return next((p.name for p in self.signature.parameters.values() if p.kind is p.VAR_KEYWORD), None)

    # Annotations are resolved at first use, when the names that they refer to exist.
    @cached_property
    def _codecs(self) -> dict[str, Codec]:
        codecs = {}
        for name, parameter in self.signature.parameters.items():
            annotation = _resolve(parameter.annotation, self.function)
            if parameter.kind is parameter.VAR_POSITIONAL and annotation is not Any:
                annotation = tuple[annotation, ...]  # type: ignore[valid-type]
            if parameter.kind is not parameter.VAR_KEYWORD:
                codecs[name] = Codec(annotation)
        return codecs

    @cached_property
    def _result_codec(self) -> Codec:
        return Codec(_resolve(self.signature.return_annotation, self.function))

    @cached_property
    def _snapshot_codec(self) -> Codec:
        if self.snapshot is None:
            return _UNTYPED
        return Codec(_resolve(inspect.signature(self.snapshot).return_annotation, self.snapshot))


def wanted_arguments(function: Callable[..., Any]) -> tuple[str, ...] | None:
    """The arguments that a `resource` function asks for by name, or `None` if it takes them all."""
    parameters = inspect.signature(function).parameters.values()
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
