"""Plays the same seeded runs through each way of undoing, and has the judge rule on every claim."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import closing, suppress
from functools import partial

from rollback_ledger import Ledger, LedgerError
from rollback_ledger.demo import plan
from rollback_ledger.demo.agent import Job
from rollback_ledger.demo.helpdesk import Helpdesk, cancellation_is_accepted, claims_in, parcel_is_stopped
from rollback_ledger.demo.judge import Claim, Judge
from rollback_ledger.demo.lab import Lab
from rollback_ledger.demo.results import Arm, Results, Trial
from rollback_ledger.demo.review import review
from rollback_ledger.demo.uniform import UniformUndo

Player = Callable[[Job], Iterable[Claim]]

_RUNS_AT_ONCE = 60
_LONGEST_ROLLBACK_SECONDS = 300
_SECONDS_BETWEEN_CHECKS = 10
_MISTAGS = {Arm.PARCEL_PROBE: parcel_is_stopped, Arm.CANCELLATION_PROBE: cancellation_is_accepted}


class Experiment:
    def __init__(self, lab: Lab, *, mistag: bool) -> None:
        self._lab = lab
        self._judge = Judge(lab.world)
        self._stopping = threading.Event()
        helpdesk, ledger = lab.open_helpdesk()
        self._players: dict[Arm, Player] = {
            Arm.UNIFORM: lab.cleanup.enter_context(closing(UniformUndo(lab.world))).play,
            Arm.TAGGED: partial(self._through_ledger, helpdesk, ledger, False),
            Arm.DEFERRED: partial(self._through_ledger, helpdesk, ledger, True),
        }
        self._mistagged: dict[Arm, Helpdesk] = {}
        for arm, probe in _MISTAGS.items() if mistag else ():
            self._mistagged[arm], ledger = lab.open_helpdesk(f"-{_slug(arm)}", probe)
            self._players[arm] = partial(self._through_ledger, self._mistagged[arm], ledger, False)

    @property
    def arms(self) -> list[Arm]:
        return list(self._players)

    def run(self, seed: int, runs: int, on_trial: Callable[[], None]) -> Results:
        # The rollbacks that will wait longest start first, so that the others fit into their waiting.
        scenarios = sorted(plan.draw(seed, runs), key=lambda scenario: -scenario.dropped_removals)
        pool = ThreadPoolExecutor(_RUNS_AT_ONCE)
        try:
            played = {(arm, one.number): pool.submit(self._trial, arm, one) for one in scenarios for arm in self.arms}
            for future in as_completed(played.values()):
                future.result()
                on_trial()
            reviews = {arm: pool.submit(review, self._lab, helpdesk) for arm, helpdesk in self._mistagged.items()}
            time.sleep(plan.DELAY_SECONDS[1])  # So that "at the end" is after every change that was on its way.
            numbers = range(1, runs + 1)
            trials = {arm: [self._look_again(played[arm, n].result()) for n in numbers] for arm in self.arms}
            return Results(seed, trials, {arm: future.result() for arm, future in reviews.items()})
        finally:
            self._stopping.set()
            pool.shutdown(cancel_futures=True)

    def _trial(self, arm: Arm, scenario: plan.Scenario) -> Trial:
        suffix = "" if arm is Arm.TAGGED else f"-{_slug(arm)}"
        run_id = f"onboard-{self._lab.session}-{scenario.number:02}{suffix}"
        job = Job(scenario, run_id, self._lab.folder / f"audit{suffix}.log")
        job.audit_file.touch()
        self._lab.world.set_scene(job)
        return Trial(job, {claim.stage: self._judge.hear(job, claim) for claim in self._players[arm](job)})

    def _look_again(self, trial: Trial) -> Trial:
        job, rulings = trial
        return Trial(job, {stage: self._judge.look_again(job, ruling) for stage, ruling in rulings.items()})

    def _through_ledger(self, helpdesk: Helpdesk, ledger: Ledger, defer: bool, job: Job) -> Iterator[Claim]:
        """The audit line is undone last, so the run settles, and the judge reads the file, as that claim is made."""
        helpdesk.attempt(ledger, job, defer=defer)
        for _ in range(_LONGEST_ROLLBACK_SECONDS // _SECONDS_BETWEEN_CHECKS):
            with suppress(TimeoutError):
                return claims_in(ledger.wait(job.run_id, _SECONDS_BETWEEN_CHECKS))
            if self._stopping.is_set():
                raise CancelledError
            self._lab.check()
        raise LedgerError(
            f"Run {job.run_id} was not rolled back within {_LONGEST_ROLLBACK_SECONDS} s. "
            "Check that a processor and a worker are running."
        )


def _slug(arm: Arm) -> str:
    return arm.key.replace("_", "-")
