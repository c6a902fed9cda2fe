"""Events that agents write."""

from typing import Annotated, Any

from pydantic import Field

from rollback_schemas import handles
from rollback_schemas.base import (
    AttemptNumber,
    Model,
    Name,
    Payload,
    PositiveSeconds,
    Seconds,
    StepNumber,
    Text,
    Time,
    one_of,
)
from rollback_schemas.labels import Labels
from rollback_schemas.vocabulary import DIFFERENCE, UNKNOWN, Doubt, Method, Reversibility, Seen, StepStatus

HandleText = Annotated[str, Field(pattern=handles.PATTERN, max_length=handles.LONGEST)]


class Owned(Payload):
    owner: Name = Field(description="A random token that the agent chose when it started or resumed the run.")


class RunStarted(Owned):
    """An agent began a run. Only the first for a run id counts."""

    TYPE = "rollback.run.started"
    app: Name
    lease: PositiveSeconds = Field(default=30, description="The run fails after this much silence from its owner.")
    timeout: PositiveSeconds | None = None
    parent: HandleText | None = Field(default=None, description="The handle of the run that it joins as a child.")
    labels: Labels | None = Field(default=None, description="To find it by. A child has its parent's too.")
    open_ended: bool | None = Field(
        default=None, description="Neither silence nor a pause fails it, and any agent may take it over by resuming it."
    )


class RunRenewed(Owned):
    """The agent is still alive."""

    TYPE = "rollback.run.renewed"


class RunPaused(Owned):
    """The agent let go of the run, which fails unless it is resumed in time."""

    TYPE = "rollback.run.paused"
    until: Time
    key: Name | None = Field(default=None, description="Lets an agent framework's next invocation find the run.")


class RunResumed(Owned):
    """A new owner took up a paused run."""

    TYPE = "rollback.run.resumed"
    lease: PositiveSeconds = 30


class RunCompleted(Owned):
    """The agent finished. It counts only if the run had not failed first."""

    TYPE = "rollback.run.completed"


class RunFailed(Owned):
    """The agent gave up, and the rollback begins."""

    TYPE = "rollback.run.failed"
    error: Text = ""


class Terms(Model):
    """The timing that an action declared, in seconds."""

    settle: Seconds = 5
    confirm_within: PositiveSeconds = 600
    watch_for: Seconds = 0
    poll_every: PositiveSeconds | None = None
    attempts: int = Field(default=5, ge=1, le=1000)
    timeout: PositiveSeconds = 30
    respond_within: PositiveSeconds = 86_400


class Intent(Owned):
    """Everything that a rollback needs to know about a step, fixed before it happens."""

    step: StepNumber
    attempt: AttemptNumber | None = Field(default=None, description="The innermost attempt that it belongs to.")
    action: Name
    reversibility: str = one_of(Reversibility)
    method: str | None = one_of([*Method, DIFFERENCE], "Defaults to undo, probe or none, by class.", default=None)
    args: dict[str, Any] = Field(default_factory=dict)
    withheld: tuple[str, ...] = Field(default=(), description="Arguments that hold a secret, which was left out.")
    types: dict[str, Any] | None = Field(
        default=None, description="For Python workers: what JSON lost of each argument. If set, snapshots keep theirs."
    )
    terms: Terms = Field(default_factory=Terms)
    next_steps: tuple[Text, ...] = ()
    idempotency_key: Name | None = None
    site: Name | None = Field(default=None, description="Where a file-state step's files live.")
    kept_at: Name | None = Field(default=None, description="The site that keeps values too large for this event.")
    folder: str | None = Field(default=None, description="A file-state action's working folder, percent-encoded.")
    relative_paths: tuple[str, ...] | None = Field(default=None, description="Arguments that named something there.")
    resource: Text | None = None
    turn: int = Field(default=0, ge=0, lt=2**62, description="One more than that of any earlier step on the resource.")
    prior: str | None = one_of([*Seen, UNKNOWN], "What a read showed before the action, if one was due.", default=None)
    prior_error: Text | None = None
    prior_checked: bool = Field(default=False, description="That read was held against the ledger's own recent writes.")
    prior_doubt: str | None = one_of(Doubt, "It will do for an undo, but cannot show a no-op.", default=None)
    prior_relies_on: tuple[StepNumber, ...] | None = Field(
        default=None, description="That read will do for an undo only if these earlier steps are undone too."
    )
    before: Any = Field(default=None, description="The snapshot taken before the action.")
    looked_up_by: tuple[str, ...] = Field(default=(), description="With no `expect`, the arguments that it went by.")
    expected: tuple[Any, ...] = Field(default=(), description="Snapshots that would mean the action is applied.")
    ignore: tuple[Name, ...] = Field(default=(), description="Fields that comparisons of snapshots leave out.")
    independent: bool = Field(default=False, description="Its undo depends on no step but those on its resource.")
    secrets: bool | None = Field(default=None, description="The run has met a secret. By default, if any is withheld.")
    call_id: Name | None = Field(default=None, description="The agent framework's id for this tool call.")
    model_turn: Name | None = Field(default=None, description="The model's answer within which that id is unique.")
    conversation: Name | None = Field(default=None, description="The model's conversation that it was made in.")
    untagged: bool = False
    conditional: bool = Field(
        default=False,
        description="The agent reads back, and acts only if this event counted. It then cannot join a rollback.",
    )


class StepDeferred(Intent):
    """A true side effect that will be started only if the rest of the run succeeds."""

    TYPE = "rollback.step.deferred"


class StepStarted(Intent):
    """The action is about to be called. This must be durable first."""

    TYPE = "rollback.step.started"


class StepFinished(Owned):
    """The action's call ended."""

    TYPE = "rollback.step.finished"
    step: StepNumber
    outcome: str = one_of([StepStatus.APPLIED, StepStatus.IN_DOUBT, StepStatus.NOT_APPLIED])
    result: Any = None
    result_types: Any = Field(default=None, description="For Python workers: what JSON lost of the result.")
    result_masked: bool = Field(default=False, description="The result held a secret, which was left out.")
    result_omitted: bool = Field(default=False, description="The result could not be recorded.")
    error: Text | None = None
    next_steps: tuple[Text, ...] | None = Field(default=None, description="Rendered again, now with the result.")
    expected: tuple[Any, ...] = Field(default=(), description="The snapshot taken after an action with no `expect`.")
    seen: str | None = one_of([Seen.APPLIED, Seen.REVERSED], "What a read after the action showed.", default=None)
    changed_nothing: bool | None = Field(default=None, description="It captures its changes, and there were none.")
    provisional: bool = Field(default=False, description="That read may have shown an earlier step's write.")
    unfinished: bool | None = Field(default=None, description="Its work may be going on still, as `error` explains.")
    kept_at: Name | None = Field(default=None, description="The site that keeps a snapshot too large for this event.")
    left_folder: bool | None = Field(default=None, description="The action changed the working folder.")


class ResourceReused(Payload):
    """From format 1: another step is about to touch a reversed step's resource, which ends that step's watch."""

    TYPE = "rollback.resource.reused"
    step: StepNumber
    by: Text
