"""Turns what a probe did into a reading. Only a `Seen` counts as knowing (rule 5)."""

from collections.abc import Collection

from rollback_producers.errors import RetryAfter
from rollback_producers.secrets import describe
from rollback_schemas.events import Reading
from rollback_schemas.vocabulary import UNKNOWN, Seen


def reading_from_probe(returned: object) -> Reading:
    if isinstance(returned, Seen):
        return Reading(seen=returned)
    return Reading(seen=UNKNOWN, detail=f"The probe returned a {type(returned).__name__}, not a Seen.")


def failed_reading(error: BaseException, secrets: Collection[str] = ()) -> Reading:
    retry_after = error.seconds if isinstance(error, RetryAfter) else None
    return Reading(seen=UNKNOWN, detail=describe(error, secrets), retry_after=retry_after)
