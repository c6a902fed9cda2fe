"""A step as actions and handlers see it."""

from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from rollback_producers.errors import NoActiveRun
from rollback_producers.secrets import Withheld, withheld_error
from rollback_producers.site import Site


class Arguments(Mapping[str, Any]):
    """Arguments by parameter name. Reading one that was kept out of the log raises `SecretWithheld`."""

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values

    def __getitem__(self, name: str) -> Any:
        value = self._values[name]
        if isinstance(value, Withheld):
            raise withheld_error(f"The argument {name}")
        return value

    def __contains__(self, name: object) -> bool:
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


CURRENT_STEP: ContextVar[Step | None] = ContextVar("rollback_ledger_step", default=None)


def current_step() -> Step:
    """The step of the action that is running, for its `idempotency_key` above all."""
    step = CURRENT_STEP.get()
    if step is None:
        raise NoActiveRun("current_step() works only inside an action that was called within a run.")
    return step
