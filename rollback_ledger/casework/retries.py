"""How the retry of a case has ended. One that fails opens the case again, and so is not among these."""

from enum import Enum

from rollback_schemas.vocabulary import StepStatus


class Retry(Enum):
    UNDER_WAY = "The retry is under way."
    SUCCEEDED = "The retry succeeded, and nothing is left to do."
    NEEDLESS = "No undo was needed, so nothing is left to do."


def retry_of(step_status: str) -> Retry:
    """For a case whose outcome is `retried`."""
    if step_status == StepStatus.REVERSED:
        return Retry.SUCCEEDED
    return Retry.NEEDLESS if step_status in (StepStatus.UNCHANGED, StepStatus.NOT_APPLIED) else Retry.UNDER_WAY
