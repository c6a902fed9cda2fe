"""A bad release of an agent, over simulated quotas that its runs share."""

from rollback_ledger import Catalog
from rollback_ledger.bulk.requesting import request_bulk
from rollback_ledger.searching.asking import read_search
from rollback_schemas.bulk import BulkOf, PreviewOfBulk
from tests.support.waiting import until

BAD, GOOD = {"version": "7"}, {"version": "6"}


class Quotas:
    def __init__(self, name="quotas", **options):
        self.catalog, self.values = Catalog(name), {}

        @self.catalog.stateful_external(
            snapshot=lambda step: {"quota": self.values.get(step.args["team"], 0)},
            restore=lambda step: self.values.update({step.args["team"]: step.before["quota"]}),
            resource=lambda team: team,
            settle=0,
            **options,
        )
        def set_quota(team: str, quota: int) -> None:
            self.values[team] = quota

        @self.catalog.true_side_effect(next_steps=["Tell {args[team]} that it was a mistake."])
        def announce(team: str) -> None:
            pass

        self.set_quota, self.announce = set_quota, announce

    def run(self, ledger, run_id, labels=BAD, **quotas):
        with ledger.run(run_id, labels=labels):
            for team, quota in quotas.items():
                self.set_quota(team, quota)


def preview(ledger, **filters):
    return ledger._runtime.client.ask(PreviewOfBulk(read_search(**filters or {"labels": BAD}).wanted))


def request(ledger, run_ids):
    return request_bulk(ledger._runtime.client, run_ids, by="dana", reason="bad release", filter="version=7")


def settled(ledger, bulk):
    client = ledger._runtime.client
    until(lambda: client.ask(BulkOf(bulk.id)).status.settled)
    return client.ask(BulkOf(bulk.id))
