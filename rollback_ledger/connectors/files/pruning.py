"""Which snapshots a ledger can spare."""

import time
from functools import lru_cache
from typing import NamedTuple

from rollback_ledger.connectors.workspace import pruning as folders
from rollback_ledger.reaching.client import Client
from rollback_producers.errors import UnknownRun
from rollback_producers.site import Site
from rollback_producers.snapshots import Amount, Holder, Snapshots
from rollback_schemas.limits import split_step_id
from rollback_schemas.questions import KeysOfFinished, PastOf, StatusOf
from rollback_schemas.vocabulary import RunStatus, StepStatus

_IN_HAND = (StepStatus.STARTED, StepStatus.REVERSING, StepStatus.NEEDS_HUMAN)


class Pruned(NamedTuple):
    pruned: Amount
    kept: Amount


def prune(
    client: Client, site: Site, *, older_than: float = 0, dry_run: bool = False, endless_app: str | None = None
) -> Pruned:
    """Delete the snapshots of this ledger's finished runs. Those of runs that it does not know are kept.

    The runs of `endless_app` never finish, so if an age is given, their steps go by that.
    """
    newest = time.time() - older_than

    @lru_cache(maxsize=100)
    def keys_of(run_id: str, status: RunStatus) -> dict[int, str | None]:
        if older_than and status in (RunStatus.RUNNING, RunStatus.PAUSED):
            past = client.ask(PastOf(run_id))
            at_rest = (step.intent for step in past.steps if step.status not in _IN_HAND)
            return {intent.step: intent.idempotency_key for intent in at_rest if past.app == endless_app}
        return client.ask(KeysOfFinished(run_id))

    def may_go(holder: Holder) -> bool:
        run_id, number = split_step_id(holder.step_id)
        if holder.since > newest:
            return False
        try:
            # The status is read afresh each time, since a rollback may be asked for while we work.
            keys = keys_of(run_id, client.ask(StatusOf(run_id)))
        except UnknownRun:
            return False
        return number in keys and keys[number] == holder.idempotency_key

    pruned, kept = Snapshots(site).prune(may_go, dry_run=dry_run)
    folders.prune(site, may_go, pruned, kept, dry_run=dry_run)
    return Pruned(pruned, kept)
