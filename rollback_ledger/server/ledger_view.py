"""The ledger as the tokens of some apps see it. Routes read through this, and so cannot show another app's runs."""

import time
from functools import partial
from typing import TypeVar

from rollback_ledger.server.background import Background
from rollback_ledger.server.histories import Histories, History
from rollback_ledger.server.listings import Listings
from rollback_ledger.server.masking import mask_model
from rollback_ledger.server.overview import audit_of, held_actions, overview_of
from rollback_processors.core import StepState
from rollback_processors.families import Tree
from rollback_processors.preview import preview_of, preview_of_rewind
from rollback_processors.search.lineage import Lineage
from rollback_processors.storage.conditions import Apps
from rollback_processors.storage.queries import HeldAction
from rollback_processors.storage.totals import queue_size
from rollback_processors.transports.local import LocalLog
from rollback_producers.errors import UnknownRun
from rollback_schemas.limits import check_name, split_step_id
from rollback_schemas.listings import PlannedStep
from rollback_schemas.reports import Report

_Value = TypeVar("_Value")


class LedgerView:
    """Its methods read the store, so call them on a thread."""

    def __init__(self, log: LocalLog, histories: Histories, apps: Apps) -> None:
        self.apps = apps
        self._log = log
        self._histories = histories
        queries = log.queries
        self.listings = Listings(queries, histories, log.finder, apps)
        self.queue_size = Background(lambda: queue_size(queries, apps, time.time()), rest_factor=5)
        self.overview = Background(partial(overview_of, queries, apps), rest_factor=20)
        self.audit = Background(partial(audit_of, queries, apps), rest_factor=50)

    def shows(self, run_id: str) -> bool:
        return self.apps is None or self._log.queries.app_of(run_id) in self.apps

    def require_run(self, run_id: str) -> None:
        """Another app's run gets the same answer as one that does not exist."""
        if self.apps is not None and not self.shows(check_name(run_id, "run id")):
            self._log.sync()  # It may have been started through another server.
            if not self.shows(run_id):
                raise UnknownRun(f"There is no run {run_id!r} of {', '.join(sorted(self.apps))}.")

    def require_step(self, step_id: str) -> None:
        self.require_run(split_step_id(step_id)[0])

    def history(self, run_id: str) -> History:
        self.require_run(run_id)
        return self._histories.of(run_id)

    def tree(self, run_id: str) -> Tree:
        """It holds other apps' runs too, so whatever is made of it must be given `apps`."""
        self.require_run(run_id)
        return self._histories.tree(run_id)

    def report(self, run_id: str) -> Report:
        return self.masked(self.tree(run_id).report(self.apps, self.labels(run_id)))

    def labels(self, run_id: str) -> dict[str, str]:
        """The run's own, and those that it inherits."""
        self.require_run(run_id)
        return Lineage(self._log.queries).labels(run_id)

    def preview(self, run_id: str, to: str | None = None) -> list[PlannedStep]:
        tree, queries, apps = self.tree(run_id), self._log.queries, self.apps
        return self.masked(
            preview_of(tree, queries, apps) if to is None else preview_of_rewind(tree, to, queries, apps)
        )

    def history_of_case(self, case_id: str) -> tuple[History, StepState]:
        self.require_step(case_id)
        return self._histories.of_case(case_id)

    def held_actions(self) -> list[tuple[HeldAction, str | None]]:
        return held_actions(self._log.queries, self._histories, self.apps)

    def masked(self, answer: _Value) -> _Value:
        """Of another app's step on a shared resource, it then tells only that there is one."""
        return answer if self.apps is None else mask_model(answer, self.shows)
