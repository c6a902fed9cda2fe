"""The message on the command topics."""

from typing import Any

from pydantic import Field

from rollback_schemas.base import Name, Payload, PositiveSeconds, StepNumber, one_of
from rollback_schemas.limits import step_id
from rollback_schemas.traces import Traceparent
from rollback_schemas.vocabulary import CommandKind, Method, Purpose, Reversibility


class Command(Payload):
    """An order to undo or probe one step, with all that is needed to carry it out."""

    TYPE = "rollback.command"
    id: Name = Field(description="Quote this as `command` in the answer.")
    kind: str = one_of(CommandKind)
    purpose: str = one_of(Purpose)
    app: Name
    run_id: Name
    step: StepNumber
    action: Name
    reversibility: str = one_of(Reversibility)
    method: str = one_of(Method, "`external` marks the probes that are left to an outside poller.")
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
    result_omitted: bool | None = Field(default=None, description="The action returned, but its result is lost.")
    before: Any = None
    expected: tuple[Any, ...] = ()
    ignore: tuple[str, ...] = ()
    in_doubt: bool
    idempotency_key: str
    first_call: bool = Field(description="A first reverse call is due, even if a read shows no change.")
    needs_witness: bool = Field(default=False, description="No read has shown the step's change yet.")
    reads: bool | None = Field(default=None, description="A look that a poller passed on: read, as for a probe.")
    final: bool = Field(default=False, description="The step's time is up, so an outage does not hold this back.")
    secrets: bool = Field(default=False, description="The run has met a secret, which a read could show.")
    timeout: PositiveSeconds = Field(description="Seconds allowed for each call of a handler.")
    traceparent: Traceparent = Field(default=None, description="Of the step's first event, or else of the run's.")

    @property
    def step_id(self) -> str:
        return step_id(self.run_id, self.step)
