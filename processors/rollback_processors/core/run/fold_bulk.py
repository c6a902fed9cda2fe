"""A bulk rollback is listed, requested as a whole, and then relayed to its runs a list at a time (rule 14)."""

from collections.abc import Iterator

from rollback_processors.core.run.bulk import Bulk
from rollback_processors.core.run.state import Moment, Refused, RunState, replace
from rollback_schemas import events
from rollback_schemas.bulk import SUBJECT_PREFIX
from rollback_schemas.envelope import Event
from rollback_schemas.limits import MAX_RUNS_IN_BULK

_SECONDS_BETWEEN_LISTS = 0.1
"""Lets the agents' own events in between."""


def listed(record: RunState, data: events.BulkListed, event: Event, at: float) -> RunState:
    bulk = _being_listed(record, data.by)
    if sum(map(len, bulk.lists)) + len(data.runs) > MAX_RUNS_IN_BULK:
        raise Refused(f"a bulk rollback is limited to {MAX_RUNS_IN_BULK:,} runs")
    return replace(record, bulk=replace(bulk, lists=(*bulk.lists, data.runs)))


def requested(record: RunState, data: events.BulkRequested, event: Event, at: float) -> RunState:
    bulk = _being_listed(record, data.by)
    if (count := sum(map(len, bulk.lists))) != data.runs:
        raise Refused(f"{count:,} runs were listed, and not {data.runs:,}")
    return replace(record, bulk=replace(bulk, request=data, requested_time=event.time.timestamp(), next_at=at))


def advanced(record: RunState, data: events.BulkAdvanced, event: Event, at: float) -> RunState:
    bulk = record.bulk
    if bulk is None or bulk.request is None or not bulk.lists_relayed + 1 == data.lists <= len(bulk.lists):
        raise Refused("no such list is due")
    return replace(record, bulk=replace(bulk, lists_relayed=data.lists, next_at=at + _SECONDS_BETWEEN_LISTS))


def next_list(record: RunState, moment: Moment) -> Iterator[events.BulkAdvanced | float]:
    bulk = record.bulk
    if bulk is not None and bulk.request is not None and bulk.lists_relayed < len(bulk.lists):
        yield bulk.next_at if moment.now < bulk.next_at else events.BulkAdvanced(lists=bulk.lists_relayed + 1)


def _being_listed(record: RunState, by: str) -> Bulk:
    if record.agent.owner or record.id == SUBJECT_PREFIX or not record.id.startswith(SUBJECT_PREFIX):
        raise Refused(f"the subject of a bulk rollback must be new, and begin with {SUBJECT_PREFIX}")
    if record.bulk is not None and record.bulk.request is not None:
        raise Refused("the bulk rollback has been requested already")
    if record.bulk is not None and record.bulk.by != by:
        raise Refused("someone else is listing that bulk rollback")
    return record.bulk or Bulk(by)
