"""The message on the command topics."""

from typing import Annotated, Any

from rollback_schemas.base import Name, PositiveSeconds, StepNumber, about, one_of
from rollback_schemas.limits import step_id
from rollback_schemas.records import Payload
from rollback_schemas.traces import Traceparent
from rollback_schemas.vocabulary import CommandKind, Method, Purpose, Reversibility


class Command(Payload):
    """An order to undo or probe one step, with all that is needed to carry it out."""

    TYPE = "rollback.command"
    id: Annotated[Name, about("Quote this as `command` in the answer.")]
    kind: Annotated[str, one_of(CommandKind)]
    purpose: Annotated[str, one_of(Purpose)]
    app: Name
    run_id: Name
    step: StepNumber
    action: Name
    reversibility: Annotated[str, one_of(Reversibility)]
    method: Annotated[str, one_of(Method, "`external` marks the probes that are left to an outside poller.")]
    site: str | None = None
    folder: str | None = None
    relative_paths: tuple[str, ...] | None = None
    left_folder: bool | None = None
    resource: str | None = None
    turn: int = 0
    args: dict[str, Any]
    withheld: tuple[str, ...] = ()
    types: dict[str, Any] | None = None
    result: Any = None
    result_types: Any = None
    result_masked: bool = False
    result_omitted: Annotated[bool | None, about("The action returned, but its result is lost.")] = None
    before: Any = None
    expected: tuple[Any, ...] = ()
    ignore: tuple[str, ...] = ()
    in_doubt: bool
    idempotency_key: str
    first_call: Annotated[bool, about("A first reverse call is due, even if a read shows no change.")]
    needs_witness: Annotated[bool, about("No read has shown the step's change yet.")] = False
    reads: Annotated[bool | None, about("A look that a poller passed on: read, as for a probe.")] = None
    final: Annotated[bool, about("The step's time is up, so an outage does not hold this back.")] = False
    secrets: Annotated[bool, about("The run has met a secret, which a read could show.")] = False
    timeout: Annotated[PositiveSeconds, about("Seconds allowed for each call of a handler.")]
    traceparent: Annotated[Traceparent, about("Of the step's first event, or else of the run's.")] = None

    @property
    def step_id(self) -> str:
        return step_id(self.run_id, self.step)
