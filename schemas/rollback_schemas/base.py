"""Base models and field types."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field

from rollback_schemas.limits import MAX_MARKS, MAX_NAME_LENGTH, MAX_SECONDS, MAX_STEPS, MAX_TEXT_LENGTH


class Model(BaseModel):
    """Frozen, and keeps the fields that a newer writer added."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)


class Payload(Model):
    """The `data` of an event. `TYPE` is its CloudEvents type."""

    TYPE: ClassVar[str] = ""


def _plausible(time: datetime) -> datetime:
    # Durations get added to times, and the sum must still be a date.
    if not 1970 <= time.year <= 9000:
        raise ValueError("must lie between the years 1970 and 9000")
    return time


Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)]
Text = Annotated[str, Field(max_length=MAX_TEXT_LENGTH)]
Seconds = Annotated[float, Field(ge=0, le=MAX_SECONDS, allow_inf_nan=False)]
PositiveSeconds = Annotated[float, Field(gt=0, le=MAX_SECONDS, allow_inf_nan=False)]
StepNumber = Annotated[int, Field(ge=1, le=MAX_STEPS)]
AttemptNumber = Annotated[int, Field(ge=1, le=MAX_MARKS)]
Time = Annotated[AwareDatetime, AfterValidator(_plausible)]


def one_of(words: Iterable[str], description: str | None = None, **options: Any) -> Any:
    """A string field whose schema lists today's values, but which reads any: newer writers may add some."""
    listed: list[Any] = [str(word) for word in words]
    if options.get("default", ...) is None:
        listed.append(None)
    return Field(description=description, json_schema_extra={"enum": listed}, **options)


def utc(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
