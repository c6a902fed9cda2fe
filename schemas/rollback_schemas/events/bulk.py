"""The record of a bulk rollback. It has a subject of its own, which is no run's."""

from typing import Annotated

from rollback_schemas.base import Name, Text, about, bounds
from rollback_schemas.limits import MAX_RUNS_IN_BULK
from rollback_schemas.records import Payload

RUNS_PER_LIST = 100


class BulkListed(Payload):
    """Some of the runs that a bulk rollback is to undo. Nothing happens until it is requested."""

    TYPE = "rollback.bulk.listed"
    by: Name
    runs: Annotated[tuple[Name, ...], *bounds(min_length=1, max_length=RUNS_PER_LIST)]


class BulkRequested(Payload):
    """Someone wants the listed runs rolled back. It counts only if all of its lists have come."""

    TYPE = "rollback.bulk.requested"
    by: Name
    reason: Text = ""
    filter: Annotated[Text, about("How the runs were chosen, in words.")] = ""
    runs: Annotated[int, *bounds(ge=1, le=MAX_RUNS_IN_BULK), about("How many were listed.")]


class BulkAdvanced(Payload):
    """The request is relayed to the runs of one more list."""

    TYPE = "rollback.bulk.advanced"
    lists: Annotated[int, *bounds(ge=1), about("How many have now had it.")]
