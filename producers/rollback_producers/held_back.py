"""The true side effects that a run performs only once the rest of it has succeeded."""

from rollback_producers.action import RecordedCall
from rollback_producers.calls import Call
from rollback_producers.errors import Refusal
from rollback_producers.large_values import whole_arguments
from rollback_producers.leases import Lease
from rollback_producers.recording import CallId, Recording
from rollback_producers.session import Session
from rollback_producers.step_writer import StepWriter
from rollback_schemas.errors import InvalidInput
from rollback_schemas.questions import Past
from rollback_schemas.vocabulary import StepStatus


def calls_in(past: Past, session: Session, lease: Lease, secrets: set[str]) -> list[Call]:
    """Those that were held back before a pause, from their record."""
    calls = []
    for intent in (step.intent for step in past.steps if step.status is StepStatus.DEFERRED):
        action = session.find_action(intent.action, intent.reversibility)
        if action is None:
            raise Refusal(
                f"Run {lease.run_id!r} cannot be resumed here: the catalog lacks its deferred {intent.action}."
            )
        args, types = whole_arguments(intent.args, intent.types, session.site)
        recorded = RecordedCall(args, intent.withheld, intent.resource, secrets, types)
        call_id = CallId(intent.call_id, intent.model_turn)
        recording = Recording(session, StepWriter(lease), intent.step, action, recorded, call_id, intent.attempt)
        recording.deferred = True
        calls.append(Call(recording, *action.parameters.as_call(dict(recording.step.args))))
    return calls


def still_held(calls: list[Call], past: Past) -> list[Call]:
    """A rewind drops those in its part."""
    held = {step.intent.step for step in past.steps if step.status is StepStatus.DEFERRED}
    return [call for call in calls if call.recording.number in held]


def check_they_outlast_a_pause(calls: list[Call], run_id: str) -> None:
    for held in calls:
        call, name = held.recording.call, held.recording.action.name
        if call.withheld or call.loss:
            why = call.loss or f"the deferred {name} has a secret, which would be lost."
            raise InvalidInput(f"Run {run_id!r} cannot pause: {why}")
