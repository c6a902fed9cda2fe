"""Interleavings that are too rare for a few hundred seeds to be sure of meeting."""

import pytest

from rollback_ledger import Catalog
from rollback_ledger.testing import MemoryLedger
from rollback_processors.workers import Worker
from rollback_processors.workers.job import Job
from tests.simulation.history import UNDO
from tests.simulation.scheduler import this_process
from tests.simulation.test_simulation import OneRun


def test_a_newer_runs_value_is_no_conflict_while_that_run_is_being_undone():
    catalog, quota, dropped = Catalog("app"), [10], [True] * 3

    def restore(step):
        if not (dropped and dropped.pop()):
            quota[0] = step.before

    handlers = {"snapshot": lambda step: quota[0], "restore": restore, "expect": lambda step: step.args["value"]}

    @catalog.stateful_external(**handlers, resource=lambda: "quota")
    def set_quota(value: int) -> None:
        quota[0] = value

    with MemoryLedger(catalog) as ledger:
        for run_id, value in (("older", 20), ("newer", 30)):
            with ledger.run(run_id):
                set_quota(value)
        ledger.rollback("newer")
        ledger.rollback("older")
        statuses = [ledger.wait(run_id).status for run_id in ("older", "newer")]
    assert (statuses, quota) == (["rolled_back"] * 2, [10])


@pytest.mark.parametrize("seed", [0, 1], ids=["sqlite style", "kafka style"])
def test_a_worker_that_froze_between_its_claim_and_its_start_makes_no_call(seed, monkeypatch):
    start, thawed_at = Worker.start, []

    def start_late(worker, command, *rest):
        if not thawed_at:
            thawed_at.append(this_process().now() + 30)
            this_process().freeze(30)
            this_process().sleep(0)
        start(worker, command, *rest)

    monkeypatch.setattr(Worker, "start", start_late)
    monkeypatch.setattr(Job, "_reason_to_skip", lambda job: None)  # So that only the claim can stop it.
    simulation = OneRun(seed, kinds=[])
    assert simulation.run().violations == []
    assert [call.step for call in simulation.world.truth.calls if call.by == UNDO] == ["run:2", "run:1"]
