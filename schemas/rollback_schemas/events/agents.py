"""Events that agents write."""

from typing import Annotated, Any

from msgspec import Meta, field
from pydantic import Field

from rollback_schemas import handles
from rollback_schemas.base import (
    AttemptNumber,
    Name,
    PositiveSeconds,
    Seconds,
    StepNumber,
    Text,
    Time,
    about,
    bounds,
    one_of,
    plausible,
)
from rollback_schemas.labels import Labels, check_labels
from rollback_schemas.records import Payload, Record
from rollback_schemas.vocabulary import DIFFERENCE, UNKNOWN, Doubt, Method, Reversibility, Seen, StepStatus

# To Python's `re`, which msgspec uses, `$` also matches before a last line break.
HandleText = Annotated[
    str, Meta(pattern=rf"{handles.PATTERN}\Z"), Field(pattern=handles.PATTERN), *bounds(max_length=handles.LONGEST)
]


class Owned(Payload):
    owner: Annotated[Name, about("A random token that the agent chose when it started or resumed the run.")]


class RunStarted(Owned):
    """An agent began a run. Only the first for a run id counts."""

    TYPE = "rollback.run.started"
    app: Name
    lease: Annotated[PositiveSeconds, about("The run fails after this much silence from its owner.")] = 30.0
    timeout: PositiveSeconds | None = None
    parent: Annotated[HandleText | None, about("The handle of the run that it joins as a child.")] = None
    labels: Annotated[Labels | None, about("To find it by. A child has its parent's too.")] = None
    open_ended: Annotated[
        bool | None, about("Neither silence nor a pause fails it, and any agent may take it over by resuming it.")
    ] = None

    def __post_init__(self) -> None:
        if self.labels:
            check_labels(self.labels)


class RunRenewed(Owned):
    """The agent is still alive."""

    TYPE = "rollback.run.renewed"


class RunPaused(Owned):
    """The agent let go of the run, which fails unless it is resumed in time."""

    TYPE = "rollback.run.paused"
    until: Time
    key: Annotated[Name | None, about("Lets an agent framework's next invocation find the run.")] = None

    def __post_init__(self) -> None:
        plausible(self.until)


class RunResumed(Owned):
    """A new owner took up a paused run."""

    TYPE = "rollback.run.resumed"
    lease: PositiveSeconds = 30.0


class RunCompleted(Owned):
    """The agent finished. It counts only if the run had not failed first."""

    TYPE = "rollback.run.completed"


class RunFailed(Owned):
    """The agent gave up, and the rollback begins."""

    TYPE = "rollback.run.failed"
    error: Text = ""


class Terms(Record):
    """The timing that an action declared, in seconds."""

    settle: Seconds = 5.0
    confirm_within: PositiveSeconds = 600.0
    watch_for: Seconds = 0.0
    poll_every: PositiveSeconds | None = None
    attempts: Annotated[int, *bounds(ge=1, le=1000)] = 5
    timeout: PositiveSeconds = 30.0
    respond_within: PositiveSeconds = 86_400.0


class Intent(Owned):
    """Everything that a rollback needs to know about a step, fixed before it happens."""

    step: StepNumber
    attempt: Annotated[AttemptNumber | None, about("The innermost attempt that it belongs to.")] = None
    action: Name
    reversibility: Annotated[str, one_of(Reversibility)]
    method: Annotated[str | None, one_of([*Method, DIFFERENCE, None], "Defaults to undo, probe or none, by class.")] = (
        None
    )
    args: dict[str, Any] = field(default_factory=dict)
    withheld: Annotated[tuple[str, ...], about("Arguments that hold a secret, which was left out.")] = ()
    types: Annotated[
        dict[str, Any] | None,
        about("For Python workers: what JSON lost of each argument. If set, snapshots keep theirs."),
    ] = None
    terms: Terms = field(default_factory=Terms)
    next_steps: tuple[Text, ...] = ()
    idempotency_key: Name | None = None
    site: Annotated[Name | None, about("Where a file-state step's files live.")] = None
    kept_at: Annotated[Name | None, about("The site that keeps values too large for this event.")] = None
    folder: Annotated[str | None, about("A file-state action's working folder, percent-encoded.")] = None
    relative_paths: Annotated[tuple[str, ...] | None, about("Arguments that named something there.")] = None
    resource: Text | None = None
    turn: Annotated[int, *bounds(ge=0, lt=2**62), about("One more than that of any earlier step on the resource.")] = 0
    prior: Annotated[
        str | None, one_of([*Seen, UNKNOWN, None], "What a read showed before the action, if one was due.")
    ] = None
    prior_error: Text | None = None
    prior_checked: Annotated[bool, about("That read was held against the ledger's own recent writes.")] = False
    prior_doubt: Annotated[str | None, one_of([*Doubt, None], "It will do for an undo, but cannot show a no-op.")] = (
        None
    )
    prior_relies_on: Annotated[
        tuple[StepNumber, ...] | None,
        about("That read will do for an undo only if these earlier steps are undone too."),
    ] = None
    before: Annotated[Any, about("The snapshot taken before the action.")] = None
    looked_up_by: Annotated[tuple[str, ...], about("With no `expect`, the arguments that it went by.")] = ()
    expected: Annotated[tuple[Any, ...], about("Snapshots that would mean the action is applied.")] = ()
    ignore: Annotated[tuple[Name, ...], about("Fields that comparisons of snapshots leave out.")] = ()
    independent: Annotated[bool, about("Its undo depends on no step but those on its resource.")] = False
    secrets: Annotated[bool | None, about("The run has met a secret. By default, if any is withheld.")] = None
    call_id: Annotated[Name | None, about("The agent framework's id for this tool call.")] = None
    model_turn: Annotated[Name | None, about("The model's answer within which that id is unique.")] = None
    conversation: Annotated[Name | None, about("The model's conversation that it was made in.")] = None
    untagged: bool = False
    conditional: Annotated[
        bool, about("The agent reads back, and acts only if this event counted. It then cannot join a rollback.")
    ] = False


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
    outcome: Annotated[str, one_of([StepStatus.APPLIED, StepStatus.IN_DOUBT, StepStatus.NOT_APPLIED])]
    result: Any = None
    result_types: Annotated[Any, about("For Python workers: what JSON lost of the result.")] = None
    result_masked: Annotated[bool, about("The result held a secret, which was left out.")] = False
    result_omitted: Annotated[bool, about("The result could not be recorded.")] = False
    error: Text | None = None
    next_steps: Annotated[tuple[Text, ...] | None, about("Rendered again, now with the result.")] = None
    expected: Annotated[tuple[Any, ...], about("The snapshot taken after an action with no `expect`.")] = ()
    seen: Annotated[str | None, one_of([Seen.APPLIED, Seen.REVERSED, None], "What a read after the action showed.")] = (
        None
    )
    changed_nothing: Annotated[bool | None, about("It captures its changes, and there were none.")] = None
    provisional: Annotated[bool, about("That read may have shown an earlier step's write.")] = False
    unfinished: Annotated[bool | None, about("Its work may be going on still, as `error` explains.")] = None
    kept_at: Annotated[Name | None, about("The site that keeps a snapshot too large for this event.")] = None
    left_folder: Annotated[bool | None, about("The action changed the working folder.")] = None


class ResourceReused(Payload):
    """From format 1: another step is about to touch a reversed step's resource, which ends that step's watch."""

    TYPE = "rollback.resource.reused"
    step: StepNumber
    by: Text
