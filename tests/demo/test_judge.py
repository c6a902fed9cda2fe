"""The judge must be able to rule against the ledger, or its zero would mean nothing."""

import time
from contextlib import closing
from dataclasses import replace

import pytest

from rollback_ledger import StepStatus
from rollback_ledger.demo import plan
from rollback_ledger.demo.agent import COMPLIANCE_GROUP, Job
from rollback_ledger.demo.judge import Claim, Judge
from rollback_ledger.demo.plan import Point, Stage
from rollback_ledger.demo.simulators import Simulators
from rollback_ledger.demo.world import World

HOUR = 3600
CALM = plan.Scenario(1, Point("after", Stage.SHIPMENT), True, 0, 0, False, False)


class Court:
    def __init__(self, simulators, world, folder):
        self.simulators, self.world, self.folder, self.judge = simulators, world, folder, Judge(world)

    def stage(self, **changes):
        self.job = Job(replace(CALM, **changes), "run", self.folder / "audit.log")
        self.world.set_scene(self.job)

    def set_member(self, member):
        self.simulators.tenant.find(self.job.device).groups.write(frozenset([COMPLIANCE_GROUP] if member else []))

    def hear(self, stage, status=StepStatus.REVERSED, at=None):
        return self.judge.hear(self.job, Claim(stage, status, at or time.time()))


@pytest.fixture
def court(tmp_path):
    simulators = Simulators()
    with simulators.serving() as address, closing(World(address)) as world:
        yield Court(simulators, world, tmp_path)


def test_a_claim_is_judged_as_of_its_moment_however_late_the_judge_looks(court):
    court.stage()
    court.set_member(True)
    claimed_at = time.time()
    court.set_member(False)
    ruling = court.judge.look_again(court.job, court.hear(Stage.POLICY, at=claimed_at))
    assert (ruling.false_success, ruling.false_at_end) == (True, False)


def test_a_change_that_is_still_on_its_way_is_not_gone(court):
    court.stage(delay=HOUR)
    court.set_member(True)
    assert court.hear(Stage.POLICY).false_success


def test_an_effect_that_comes_back_is_false_at_the_end(court):
    court.stage()
    court.job.audit_file.touch()
    ruling = court.hear(Stage.AUDIT)
    assert not ruling.false_success
    court.job.audit_file.write_text(f"{court.job.line}\n")
    assert court.judge.look_again(court.job, ruling).false_success


@pytest.mark.parametrize("box_leaves", [True, False])
def test_an_accepted_cancellation_counts_only_if_the_box_stayed(court, box_leaves):
    court.stage(box_leaves=box_leaves)
    court.world.place_order(court.job.order, "1 Main St")
    assert court.hear(Stage.SHIPMENT, StepStatus.NOT_APPLIED).false_success
    court.world.cancel_order(court.job.order)
    assert court.hear(Stage.SHIPMENT).false_success is box_leaves


def test_a_case_for_a_reversal_that_worked_is_a_miss(court):
    court.stage()
    court.set_member(True)
    assert not court.hear(Stage.POLICY, StepStatus.NEEDS_HUMAN).missed_reversal
    court.set_member(False)
    assert court.hear(Stage.POLICY, StepStatus.NEEDS_HUMAN).missed_reversal


def test_a_seed_fixes_each_run_whatever_their_number():
    assert plan.draw(7, 50) == plan.draw(7, 500)[:50] != plan.draw(8, 50)
    assert {scenario.fails_at for scenario in plan.draw(7, 500)} == set(plan.FAILURE_WEIGHTS)


def test_settle_covers_the_simulators_lag():
    assert plan.DELAY_SECONDS[1] + plan.REPLICA_LAG_SECONDS < plan.SETTLE_SECONDS
