"""A handle is the one right that a token can have in another app's run, so it is checked before anything is written."""

from rollback_ledger.server.services import Services
from rollback_producers.ports import Receipt
from rollback_schemas.envelope import Event
from rollback_schemas.events import ChildJoined, RunStarted
from rollback_schemas.handles import NOT_GIVEN_OUT, read_handle
from rollback_schemas.questions import ObjectionToChild


async def refusal_by_handle(event: Event, services: Services) -> Receipt | None:
    """Other objections are left to the log, which also knows an event that is sent again."""
    data = event.data
    handle = data.handle if isinstance(data, ChildJoined) else data.parent if isinstance(data, RunStarted) else None
    if handle is None:
        return None
    is_misdirected = isinstance(data, ChildJoined) and read_handle(handle).run_id != event.subject
    if is_misdirected or await services.log.ask(ObjectionToChild(handle), services.waits) == NOT_GIVEN_OUT:
        return Receipt(NOT_GIVEN_OUT, None)
    return None
