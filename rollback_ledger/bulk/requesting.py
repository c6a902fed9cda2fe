"""Asks for a bulk rollback. Once it is on record, the processor sees it through, whatever becomes of the asker."""

import os
from collections.abc import Iterable

from rollback_ledger.casework import check_note
from rollback_ledger.reaching.client import Client
from rollback_producers.errors import Refusal
from rollback_producers.ports import Receipt
from rollback_schemas.base import utc
from rollback_schemas.bulk import SUBJECT_PREFIX, BulkOf, BulkRollback
from rollback_schemas.errors import InvalidInput, LimitExceeded
from rollback_schemas.events import BulkListed, BulkRequested
from rollback_schemas.events.bulk import RUNS_PER_LIST
from rollback_schemas.limits import MAX_RUNS_IN_BULK, check_name, clip


def check_selection(run_ids: Iterable[str]) -> list[str]:
    chosen = list(dict.fromkeys(run_ids))
    if not chosen:
        raise InvalidInput("A bulk rollback needs at least one run. Preview one with a filter first.")
    if len(chosen) > MAX_RUNS_IN_BULK:
        raise LimitExceeded(f"That is {len(chosen):,} runs, and a bulk rollback is limited to {MAX_RUNS_IN_BULK:,}.")
    return [check_name(run_id, "run id") for run_id in chosen]


def request_bulk(client: Client, run_ids: Iterable[str], *, by: str, reason: str, filter: str) -> BulkRollback:
    """Exactly these runs, which must exist. If this is cut short, either all are rolled back or none is."""
    chosen = check_selection(run_ids)
    request = BulkRequested(
        by=check_name(by, "name"), reason=check_note(reason, "reason"), filter=clip(filter), runs=len(chosen)
    )
    bulk_id = f"{utc(client.author.clock.now()):%Y%m%d-%H%M%S}-{os.urandom(4).hex()}"
    subject = SUBJECT_PREFIX + bulk_id
    lists = (
        BulkListed(by=by, runs=tuple(chosen[at : at + RUNS_PER_LIST])) for at in range(0, len(chosen), RUNS_PER_LIST)
    )
    for sent in [client.log.append(client.author.event(subject, each)) for each in lists]:
        _require_counted(sent.result())
    _require_counted(client.log.append(client.author.event(subject, request)).result())
    return client.ask(BulkOf(bulk_id))


def _require_counted(receipt: Receipt) -> None:
    if receipt.refusal is not None:
        raise Refusal(f"Nothing was rolled back: {receipt.refusal.rstrip('.')}.")
