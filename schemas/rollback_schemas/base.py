"""The base of what users are shown, and field types for that and for events alike."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Any

from msgspec import Meta
from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field

from rollback_schemas.building import BUILDING
from rollback_schemas.limits import MAX_MARKS, MAX_NAME_LENGTH, MAX_SECONDS, MAX_STEPS, MAX_TEXT_LENGTH

PLAUSIBLE_YEARS = range(1970, 9001)
"""Durations get added to times, and the sum must still be a date."""


class Model(BaseModel):
    """Frozen, and keeps the fields that a newer writer added."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    @classmethod
    def model_rebuild(cls, *, _parent_namespace_depth: int = 2, **options: Any) -> bool | None:
        with BUILDING:
            depth = _parent_namespace_depth and _parent_namespace_depth + 1  # Past this frame too.
            return super().model_rebuild(_parent_namespace_depth=depth, **options)


def bounds(**limits: Any) -> tuple[Any, Any]:
    """The same limits for msgspec and for pydantic. Each passes over the other's."""
    return Meta(**limits), Field(**limits)


def about(description: str) -> Any:
    return Field(description=description)


def one_of(words: Iterable[str | None], description: str | None = None) -> Any:
    """For a string whose schema lists today's values, but which reads any: newer writers may add some."""
    return Field(description=description, json_schema_extra={"enum": [word and str(word) for word in words]})


def plausible(time: datetime) -> datetime:
    if time.year not in PLAUSIBLE_YEARS:
        raise ValueError("must lie between the years 1970 and 9000")
    return time


def utc(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


Name = Annotated[str, *bounds(min_length=1, max_length=MAX_NAME_LENGTH)]
Text = Annotated[str, *bounds(max_length=MAX_TEXT_LENGTH)]
Seconds = Annotated[float, *bounds(ge=0, le=MAX_SECONDS), Field(allow_inf_nan=False)]
PositiveSeconds = Annotated[float, *bounds(gt=0, le=MAX_SECONDS), Field(allow_inf_nan=False)]
StepNumber = Annotated[int, *bounds(ge=1, le=MAX_STEPS)]
AttemptNumber = Annotated[int, *bounds(ge=1, le=MAX_MARKS)]
Time = Annotated[datetime, Meta(tz=True), AwareDatetime, AfterValidator(plausible)]
