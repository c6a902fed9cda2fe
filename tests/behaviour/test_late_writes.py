"""A call that failed can land after the verdict, and the watch must tell it from the rollback's own work (rule 9)."""

from contextlib import suppress

import pytest

from rollback_ledger import Catalog
from rollback_ledger.testing import MemoryLedger


class Setting:
    """Three actions that set one value. A call that is told to fail writes nothing."""

    def __init__(self):
        self.catalog, self.value, self.failing_restores = Catalog("app"), "first", set()
        options = {"resource": lambda: "setting", "settle": 1}
        blocking = {"snapshot": lambda step: self.value, "restore": self._restore, **options}

        async def snapshot(step):
            return self.value

        async def restore(step):
            self._restore(step)

        @self.catalog.stateful_external(**blocking)
        def put(value: str) -> None:
            self.value = value

        @self.catalog.stateful_external(snapshot=snapshot, restore=restore, **options)
        def put_with_async_handlers(value: str) -> None:
            self.value = value

        @self.catalog.stateful_external(**blocking)
        def time_out(meanwhile: str) -> None:
            self.value = meanwhile
            raise TimeoutError

        self.put, self.put_with_async_handlers, self.time_out = put, put_with_async_handlers, time_out

    def _restore(self, step):
        if step.args.get("value") in self.failing_restores:
            self.failing_restores.remove(step.args["value"])
            raise ConnectionError
        self.value = step.before


@pytest.mark.parametrize("older_steps", [0, 1, 2])
@pytest.mark.parametrize("lands", [True, False])
def test_what_a_snapshot_found_after_a_failed_call_may_not_be_all_that_it_does(older_steps, lands):
    app = Setting()
    with MemoryLedger(app.catalog) as ledger:
        with suppress(TimeoutError), ledger.run("job"):
            for number in range(older_steps):
                app.put(f"older {number}")
                ledger.advance(2)
            app.time_out(meanwhile="half of it, or someone else's")
        assert (ledger.wait("job").status, app.value) == ("rolled_back", "first")
        if lands:
            app.value = "all of it"
        ledger.advance(120)
        cases = [(case.id, case.reason) for case in ledger.cases()]
    assert cases == [(f"job:{older_steps + 1}", "drifted")] * lands


@pytest.mark.parametrize("returns", ["first", "1", "2", "3"])
def test_a_late_undo_is_traced_though_its_job_cannot_read_for_the_oldest_step(returns):
    app = Setting()
    app.failing_restores.add("4")
    with MemoryLedger(app.catalog) as ledger:
        with ledger.run("job"):
            for value in "1234":
                (app.put if value == "1" else app.put_with_async_handlers)(value)
                ledger.advance(2)
        ledger.rollback("job")
        assert (ledger.wait("job").status, app.value) == ("rolled_back", "first")
        app.value = returns
        ledger.advance(120)
        cases = [(case.id, case.reason) for case in ledger.cases()]
    assert cases == ([] if returns == "first" else [(f"job:{returns}", "drifted")])
