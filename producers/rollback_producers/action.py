"""A declared action: its class, handlers and terms, and how its values are recorded."""

import inspect
import json
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple

from rollback_producers.forks import cached_property
from rollback_producers.parameters import Parameters, snapshot_codec, wanted_arguments
from rollback_producers.secrets import MASK, Withheld, scrub, scrub_json, texts_in, texts_to_mask, withhold
from rollback_producers.site import Site
from rollback_producers.step import Arguments, Step
from rollback_producers.values import Codec, Recorded
from rollback_producers.values.mending import scrubbed
from rollback_schemas.commands import Command
from rollback_schemas.errors import InvalidInput
from rollback_schemas.events import Terms
from rollback_schemas.snapshots import split, with_types, without
from rollback_schemas.vocabulary import Method, Reversibility, Seen

Handler = Callable[[Step], Any]
Guard = Callable[[Step], AbstractContextManager[object]]

_LONGEST_RESOURCE = 1_000
_UNTYPED = Codec()
_REMEDY = "Use plain data, or a pydantic model whose JSON holds all of it, and annotate each part with its own class."


class RecordedCall(NamedTuple):
    """The arguments of one call, as the log will hold them."""

    args: dict[str, Any]
    withheld: tuple[str, ...]
    resource: str | None
    secrets: set[str]
    """Never recorded: only used to mask them in results and errors."""
    types: dict[str, Any] | None = None
    loss: str | None = None
    """What the record would not give back, of an action that has no handlers to mind."""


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
    require_snapshot: bool = False
    untagged: bool = False
    verifies_itself: bool = False
    """A connector's action that returns only once it has seen its change, and whose snapshots hold no content."""
    changed_something: Callable[[Any], bool] | None = None
    """Of a connector's action that captures its own changes: whether a result tells of any."""
    by_absolute_paths: bool = False
    """A connector's action whose handlers work in any working folder."""
    guard: Guard = _no_guard
    """A connector's own lock, held around a file action and around its undo."""
    notes: dict[str, Any] = field(default_factory=dict)
    """For those who review the tags. The ledger does not act on these."""

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters(self.function)

    @property
    def has_guard(self) -> bool:
        return self.guard is not _no_guard

    @cached_property
    def undoes_without_blocking(self) -> bool:
        """Whether its commands can be carried out on an event loop."""
        return not self.has_guard and self.async_handlers == self._handlers

    @cached_property
    def async_handlers(self) -> list[Handler]:
        return list(filter(inspect.iscoroutinefunction, self._handlers))

    @property
    def _handlers(self) -> list[Handler]:
        return [handler for handler in (self.undo, self.probe, self.snapshot) if handler is not None]

    def record_call(self, args: tuple[Any, ...], kwargs: dict[str, Any], secrets: set[str]) -> RecordedCall:
        """`secrets` has those that the run has met so far, and gets the ones in these arguments."""
        try:
            values = self.parameters.by_name(args, kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}(): {error}") from None
        recorded: dict[str, Any] = dict.fromkeys(values, MASK)
        types: dict[str, Any] = {}
        loss = None
        for name, value in values.items():
            if name not in self.redact:
                where = f"The argument {name} of {self.name}"
                recorded[name], note, lost = self.parameters.codec(name).encode(value, where, secrets)
                if note is not None:
                    types[name] = note
                if lost is not None:
                    loss = f"{where} would not come back from the record as it is: {lost}."
        if loss is not None and self.method is not Method.NONE:
            raise InvalidInput(f"{loss} {_REMEDY} If no handler needs it, name it in `redact=`.")
        withheld: tuple[str, ...] = ()
        if secrets or self.redact:
            beside = set(texts_in(recorded))
            for name in self.redact & values.keys():
                secrets.update(texts_to_mask(values[name], beside, injected=self.parameters.is_injected(name)))
            recorded = {name: scrub_json(value, secrets) for name, value in recorded.items()}
            types = {name: scrubbed(note, partial(scrub_json, secrets=secrets)) for name, note in types.items()}
            withheld = tuple(name for name, value in recorded.items() if MASK in json.dumps(value))
        resource = self._resource_of(values, recorded, secrets)
        return RecordedCall(recorded, withheld, resource, secrets, types if types or self.snapshot else None, loss)

    def record_result(self, result: Any, secrets: set[str]) -> tuple[Recorded, bool]:
        """The result for the record, and whether a secret was masked in it."""
        recorded = self.parameters.result_codec.encode(result, f"The result of {self.name}", secrets)
        if not secrets:
            return recorded, False
        mask = partial(scrub_json, secrets=secrets)
        recorded = recorded._replace(data=mask(recorded.data), types=scrubbed(recorded.types, mask))
        return recorded, MASK in json.dumps(recorded.data)

    def record_snapshot(self, snapshot: Any, known_secrets: set[str] | None = None, *, exact: bool = True) -> Any:
        secrets: set[str] = set()
        where = f"The snapshot of {self.name}"
        data, types, loss = self._snapshot_codec.encode(snapshot, where, secrets)
        if secrets or (known_secrets and scrub_json(data, known_secrets) != data):
            # Masked, two different states would compare as equal.
            raise InvalidInput(f"{where} holds a secret. Snapshot a version number or a hash.")
        if exact and loss is not None:
            raise InvalidInput(f"{where} would not come back from the record as it is: {loss}. {_REMEDY}")
        return with_types(data, types)

    def compare(self, recorded: Any, command: Command) -> Seen:
        """What a fresh snapshot means, given the earlier ones (rule 6)."""
        ignore = command.ignore
        if self.same_snapshot(recorded, command.before, ignore, exact=command.types is not None):
            return Seen.REVERSED
        is_ours = any(self.same_snapshot(recorded, one, ignore) for one in command.expected)
        return Seen.APPLIED if is_ours else Seen.CHANGED

    def same_snapshot(self, one: Any, other: Any, ignore: tuple[str, ...], *, exact: bool = False) -> bool:
        """If `exact`, equal JSON is not enough: 80 and "80" are different keys. An `expect` need not be so careful."""
        if one == other:
            return True
        codec = self._snapshot_codec
        # Equal values can have unequal JSON: a set has no order.
        if not ignore and self.restore_snapshot(one) == self.restore_snapshot(other):
            return True
        if exact and not ignore:
            return False
        one, other = without(one, ignore), without(other, ignore)
        return bool(one == other or codec.decode(one) == codec.decode(other))

    def restore_args(self, args: dict[str, Any], withheld: tuple[str, ...], types: dict[str, Any] | None) -> Arguments:
        values: dict[str, Any] = {}
        for name, data in args.items():
            codec, note = self.parameters.codec(name), types.get(name) if types else None
            if name not in withheld:
                values[name] = codec.decode(data, note)
            elif data == MASK:
                values[name] = Withheld(f"The argument {name}")
            else:
                values[name] = _with_secrets_withheld(codec, data, note, f"Part of the argument {name}")
        return Arguments(values)

    def restore_result(self, data: Any, types: Any, masked: bool) -> Any:
        codec = self.parameters.result_codec
        if masked:
            return _with_secrets_withheld(codec, data, types, "Part of the result")
        return None if data is None and types is None else codec.decode(data, types)

    def restore_snapshot(self, recorded: Any) -> Any:
        return self._snapshot_codec.decode(*split(recorded))

    def step_for(self, command: Command, site: Site) -> Step:
        """The command must hold its large values."""
        return Step(
            id=command.step_id,
            run_id=command.run_id,
            action=command.action,
            args=self.restore_args(command.args, command.withheld, command.types),
            idempotency_key=command.idempotency_key,
            result=None
            if command.in_doubt
            else self.restore_result(command.result, command.result_types, command.result_masked),
            before=self.restore_snapshot(command.before) if self.snapshot else None,
            in_doubt=command.in_doubt,
            _site=site,
        )

    def _resource_of(self, values: dict[str, Any], recorded: dict[str, Any], secrets: set[str]) -> str | None:
        if self.resource is not None:
            wanted = self._resource_parameters
            named = self.resource(**(values if wanted is None else {name: values[name] for name in wanted}))
            if named is None:
                return None
            named = _UNTYPED.encode(named, f"The resource of {self.name}", secrets).data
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
    def _snapshot_codec(self) -> Codec:
        return _UNTYPED if self.snapshot is None else snapshot_codec(self.snapshot)


def _with_secrets_withheld(codec: Codec, data: Any, types: Any, where: str) -> Any:
    try:
        value = codec.decode(data, types)
    except Exception:
        value = codec.decode(data)  # A masked text may no longer be an id or a date.
    return withhold(value, where)
