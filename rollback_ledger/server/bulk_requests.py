"""Bulk rollbacks as one of a server's callers may see them and ask for them. Call these on a thread."""

from collections.abc import Iterable

from pydantic import ConfigDict

from rollback_ledger.bulk.requesting import check_selection, request_bulk
from rollback_ledger.server.ledger_view import LedgerView
from rollback_ledger.server.listings import Narrowing
from rollback_ledger.server.services import Services
from rollback_producers.clock import Clock
from rollback_producers.errors import UnknownRun
from rollback_producers.threads import HandlerThreads
from rollback_producers.waiting import Blocking, complete
from rollback_schemas.base import Name
from rollback_schemas.bulk import BulkRollback
from rollback_schemas.questions import Answer, Question
from rollback_schemas.vocabulary import RunStatus


class BulkFilter(Narrowing):
    model_config = ConfigDict(extra="forbid")

    status: RunStatus | None = None
    app: Name | None = None


def answer(question: Question[Answer], services: Services, view: LedgerView) -> Answer:
    return view.masked(complete(services.log.ask(question, Blocking(Clock(), HandlerThreads()), view.apps)))


def begin_bulk(
    services: Services, view: LedgerView, run_ids: Iterable[str], *, by: str, reason: str, filter: str
) -> BulkRollback:
    chosen = check_selection(run_ids)
    services.log.sync()
    for run_id in chosen:
        app = services.log.queries.app_of(run_id)
        if app is None or (view.apps is not None and app not in view.apps):
            raise UnknownRun(f"There is no run {run_id!r}, so nothing was rolled back.")
    return request_bulk(services.client, chosen, by=by, reason=reason, filter=filter)
