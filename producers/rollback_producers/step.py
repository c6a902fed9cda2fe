"""A step as actions and handlers see it."""

from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, fields
from typing import Any, Protocol

from rollback_producers.errors import NoActiveRun
from rollback_producers.secrets import Withheld, withheld_error
from rollback_producers.site import Site


class Arguments(Mapping[str, Any]):
    """Arguments by parameter name. Reading one that was kept out of the log raises `SecretWithheld`."""

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        value = self._values[name]
        if isinstance(value, Withheld):
            raise withheld_error(f"The argument {name}")
        return value

    def __contains__(self, name: object) -> bool:
        self.read.add(str(name))
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


@dataclass(frozen=True, slots=True)
class Step:
    """One call of an action. Every handler takes one."""

    id: str
    run_id: str
    action: str
    args: Mapping[str, Any]
    idempotency_key: str
    """The same for the action and for every attempt to undo it."""
    result: Any = None
    """What the action returned, or `None` when the step is in doubt."""
    before: Any = None
    """The snapshot taken before the action."""
    in_doubt: bool = False
    _site: Site | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, slots=True, repr=False)
class ObservedStep(Step):
    """Notes what a handler goes by, which tells what its answer is worth."""

    _asked: set[str] = field(default_factory=set, compare=False)

    @classmethod
    def of(cls, step: Step) -> "ObservedStep":
        values = {name: getattr(step, name) for name in _FIELDS}
        if isinstance(step.args, Arguments):
            values["args"] = Arguments(step.args._values)
        return cls(**values)

    def __getattribute__(self, name: str) -> Any:
        if name in _FIELDS:
            object.__getattribute__(self, "_asked").add(name)
        return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        """Logging a step is not asking it anything."""
        return repr(Step(**{name: object.__getattribute__(self, name) for name in _FIELDS}))

    @property
    def read_its_result(self) -> bool:
        return "result" in self._asked

    @property
    def went_by_lost_result(self) -> bool:
        return "result" in self._asked and "in_doubt" not in self._asked

    @property
    def went_by_own_mark(self) -> bool:
        """Then it looks for what this very step made, and no other step's write can pass for that."""
        return "args" not in self._asked and not self._asked.isdisjoint(("result", "idempotency_key"))

    @property
    def went_by_arguments_alone(self) -> bool:
        return self._asked.isdisjoint(("id", "run_id", "result", "idempotency_key"))

    @property
    def arguments_read(self) -> frozenset[str]:
        args = object.__getattribute__(self, "args")
        return frozenset(args.read if isinstance(args, Arguments) else args)


_FIELDS = frozenset(each.name for each in fields(Step))


class StepSource(Protocol):
    """Most actions never ask for their `Step`, so it is built only when something does."""

    @property
    def step(self) -> Step: ...


CURRENT_STEP: ContextVar[StepSource | None] = ContextVar("rollback_ledger_step", default=None)
ENCLOSING_STEPS: ContextVar[tuple[str, ...]] = ContextVar("rollback_ledger_enclosing_steps", default=())
"""The ids of the steps whose actions the running code was called from, outermost first."""
CONVERSATION: ContextVar[str | None] = ContextVar("rollback_ledger_conversation", default=None)
"""A key for the model's conversation that the running code serves. Steps are recorded with it."""


def current_step() -> Step:
    """The step of the action that is running, for its `idempotency_key` above all."""
    source = CURRENT_STEP.get()
    if source is None:
        raise NoActiveRun("current_step() works only inside an action that was called within a run.")
    return source.step
