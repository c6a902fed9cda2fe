import asyncio

import pytest

from rollback_ledger import Catalog, Ledger, Seen
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.waiting import PATIENCE


def test_a_failed_run_is_undone_confirmed_and_handed_over(url):
    app = Helpdesk()
    with Ledger(app.catalog, url) as ledger:
        with failing(ledger, "onboard-42") as run:
            app.provision()
        assert outcome(ledger, run) == ["reversed", "reversed", "needs_human/irreversible"]
        assert ledger.report(run.id).summary == (
            "Run onboard-42 was not fully rolled back and needs a person (2 reversed, 1 needs_human).\n"
            "Cause: Cancelled: the hire was cancelled\n"
            "1. write_audit: reversed.\n"
            "2. assign_policy: reversed.\n"
            "3. ship_laptop: needs a person (irreversible). It happened, and no call can undo it.\n"
            "   - Intercept TRK-1 on its way to 1 Main St."
        )
        assert [case.id for case in ledger.cases()] == ["onboard-42:3"]
    assert (app.lines, app.policies, app.undone) == ([], set(), ["assign_policy", "write_audit"])


def test_a_completed_run_is_left_alone_until_someone_asks(url):
    app = Helpdesk()
    with Ledger(app.catalog, url) as ledger:
        with ledger.run() as run:
            app.provision()
        assert outcome(ledger, run) == ["applied"] * 3
    assert app.undone == []
    with Ledger(app.catalog, url) as ledger:
        ledger.rollback(run.id)
        assert outcome(ledger, run) == ["reversed", "reversed", "needs_human/irreversible"]


async def test_async_actions_and_handlers_run_on_the_apps_loop(url):
    catalog, members, loops = Catalog("directory"), set(), set()

    async def remove(step):
        loops.add(asyncio.get_running_loop())
        members.discard(step.args["user"])

    async def read(step):
        loops.add(asyncio.get_running_loop())
        return Seen.APPLIED if step.args["user"] in members else Seen.REVERSED

    @catalog.stateful_external(reverse=remove, probe=read, settle=0)
    async def add(user: str) -> None:
        members.add(user)

    async with Ledger(catalog, url) as ledger:
        with pytest.raises(KeyError):
            async with ledger.run() as run:
                await asyncio.gather(add("a"), add("b"))
                raise KeyError
        report = await ledger.wait_async(run.id, PATIENCE)
    assert (report.status, members, loops) == ("rolled_back", set(), {asyncio.get_running_loop()})
