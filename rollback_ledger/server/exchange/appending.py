"""Appends a thin client's events, in their order, as far as its token allows."""

from msgspec import Raw

from rollback_ledger.server.access import Caller
from rollback_ledger.server.exchange.rights import check_event
from rollback_ledger.server.joining import refusal_by_handle
from rollback_ledger.server.services import SOURCE, Services
from rollback_processors import relays, resources
from rollback_processors.core.run import decide
from rollback_producers.errors import AccessDenied
from rollback_producers.pending import Pending
from rollback_producers.ports import Receipt
from rollback_schemas.bulk import SUBJECT_PREFIX
from rollback_schemas.envelope import SCHEMA_VERSION, Event, decode_for_appending
from rollback_schemas.errors import InvalidInput
from rollback_schemas.events import (
    BulkListed,
    BulkRequested,
    ChildJoined,
    CommandClaimed,
    Intent,
    RunRenewed,
    RunStarted,
)
from rollback_schemas.limits import check_name

Refused = InvalidInput | AccessDenied

_OWN_SOURCES = (SOURCE, decide.SOURCE, resources.SOURCE, relays.SOURCE)
# In the core's own words, so that another app's run cannot be told from one that never started.
_NOT_STARTED = Receipt("the run has not started", None)
_ALREADY_USED = Receipt("the run id is already used", None)


def read_event(body: Raw, caller: Caller) -> Event | Refused:
    try:
        event = decode_for_appending(bytes(body), caller.name)
        check_event(event.data, caller)
        if event.causationid is not None or event.source in _OWN_SOURCES:
            raise AccessDenied("Only the ledger's own events have that source, or a causationid.")
        if event.schemaversion > SCHEMA_VERSION:
            raise InvalidInput(f"The server knows events of version {SCHEMA_VERSION}. Upgrade it before its clients.")
        if isinstance(event.data, RunStarted | ChildJoined):
            check_name(event.data.app, "app")
        elif isinstance(event.data, Intent):
            check_name(event.data.action, "action")
    except (InvalidInput, AccessDenied) as error:
        return error
    return event


def renews_a_lease(event: Event | Refused) -> bool:
    return isinstance(event, Event) and isinstance(event.data, RunRenewed | CommandClaimed)


async def append_all(events: list[Event | Refused], caller: Caller, services: Services) -> list[Receipt | Refused]:
    if caller.apps is not None:
        started = {event.subject for event in events if isinstance(event, Event) and type(event.data) is not RunStarted}
        listed = (run for event in events if isinstance(event, Event) for run in _listed_in(event))
        await services.run_apps.learn(started.union(listed), services.waits)
    # Checked first, so that no wait comes between the appends.
    checked = [
        (await refusal_by_handle(each, services) or each) if isinstance(each, Event) else each for each in events
    ]
    sent = [_append(each, caller, services) if isinstance(each, Event) else each for each in checked]
    # The last first, since the others are then done too.
    for outcome in reversed(sent):
        if isinstance(outcome, Pending) and not outcome.done():
            await services.waits.result(outcome)
    outcomes = [outcome.result() if isinstance(outcome, Pending) else outcome for outcome in sent]
    return [
        _as_told(event, outcome, caller, services) if isinstance(event, Event) else outcome
        for event, outcome in zip(events, outcomes, strict=True)
    ]


def _as_told(event: Event, outcome: Receipt | Refused, caller: Caller, services: Services) -> Receipt | Refused:
    if _is_anothers_id(event, caller, services):
        return _ALREADY_USED  # Another app may have started a run of that id at the same moment.
    return (
        outcome._replace(status=None) if isinstance(outcome, Receipt) and type(event.data) is ChildJoined else outcome
    )


def _append(event: Event, caller: Caller, services: Services) -> Pending[Receipt] | Receipt | Refused:
    if _is_anothers_id(event, caller, services):
        return _ALREADY_USED
    if isinstance(event.data, BulkListed | BulkRequested) and (
        objection := _objection_to_bulk(event, caller, services)
    ):
        return objection
    needs_its_own_run = type(event.data) not in (RunStarted, ChildJoined, BulkListed, BulkRequested)
    if caller.apps is not None and needs_its_own_run and services.run_apps.known(event.subject) not in caller.apps:
        return _NOT_STARTED
    try:
        return services.log.append(event)
    except InvalidInput as error:
        return error


def _listed_in(event: Event) -> tuple[str, ...]:
    return event.data.runs if isinstance(event.data, BulkListed) else ()


def _objection_to_bulk(event: Event, caller: Caller, services: Services) -> Receipt | Refused | None:
    if not event.subject.startswith(SUBJECT_PREFIX):
        return InvalidInput(f"subject: that of a bulk rollback begins with {SUBJECT_PREFIX}")
    for run_id in _listed_in(event):
        if caller.apps is not None and services.run_apps.known(run_id) not in caller.apps:
            return Receipt(f"there is no run {run_id!r} of {', '.join(sorted(caller.apps))}", None)
    return None


def _is_anothers_id(event: Event, caller: Caller, services: Services) -> bool:
    if caller.apps is None or type(event.data) is not RunStarted:
        return False
    app = services.run_apps.known(event.subject)
    return app is not None and app not in caller.apps
