import subprocess
import sys

import pytest
from pydantic_ai import Agent, ApprovalRequired, DeferredToolRequests, ModelRetry, RunContext, ToolFailed
from pydantic_ai.models.test import TestModel

from rollback_ledger import Catalog, InvalidInput, Ledger
from rollback_ledger.integrations.pydantic_ai import RollbackCapability
from tests.agents.frameworks import PydanticAI, function_model
from tests.agents.office import AUDIT, SHIP, WELCOME, only_run, run_ids, settled, steps
from tests.support.tools import ROOT

RESUME = """
import asyncio, sys
from rollback_ledger import Ledger
from tests.agents.frameworks import PydanticAI
from tests.agents.office import Office

office = Office()
agent = PydanticAI(office.tools)
agent.needs_approval, agent.saved = ["ship_laptop"], (sys.stdin.read(), sys.argv[2:])
with Ledger(office.tags, sys.argv[1]) as ledger:
    asyncio.run(agent.resume(ledger, []))
print(office.lines, office.parcels, office.mails)
"""


def build(ledger, tools, script, **options):
    return Agent(function_model(script), tools=tools, capabilities=[RollbackCapability(ledger)], **options)


@pytest.mark.parametrize("error", [ModelRetry("try again"), ToolFailed("it broke")])
async def test_a_tool_that_asks_the_model_to_go_on_is_in_doubt(error, ledger):
    errors = [error]

    def ship_laptop(address: str) -> str:
        if errors:
            raise errors.pop()
        return "shipped"

    await build(ledger, [ship_laptop], [[SHIP], [SHIP]]).run("go")

    report = only_run(ledger)
    assert (report.status, steps(report)) == ("completed", [("ship_laptop", "in_doubt"), ("ship_laptop", "applied")])


async def test_approval_asked_from_inside_a_tool_pauses_even_with_fail_on_error(office, ledger):
    office.tags.fail_on_error = True

    def ship_laptop(ctx: RunContext, address: str) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return "shipped"

    agent = build(ledger, [ship_laptop], [[SHIP]], output_type=[str, DeferredToolRequests])
    paused = await agent.run("go")
    assert only_run(ledger).status == "paused"
    approval = paused.output.build_results(approve_all=True)
    await agent.run(message_history=paused.all_messages(), deferred_tool_results=approval)

    assert steps(only_run(ledger)) == [("ship_laptop", "in_doubt"), ("ship_laptop", "applied")]


async def test_a_pause_is_resumed_in_another_process(office, ledger, sqlite_url):
    agent = PydanticAI(office.tools)
    agent.needs_approval = ["ship_laptop"]
    await agent.run(ledger, [[AUDIT], [WELCOME], [SHIP]])
    history, call_ids = agent.saved

    command = [sys.executable, "-c", RESUME, sqlite_url, *call_ids]
    printed = subprocess.run(command, input=history, stdout=subprocess.PIPE, cwd=ROOT, check=True).stdout

    assert printed.decode().strip() == "[] ['1 Main St'] ['new@example.com']"
    assert (only_run(ledger).status, len(only_run(ledger).steps)) == ("completed", 3)


async def test_ids_that_repeat_across_runs_are_no_replays_and_the_output_tool_is_no_step(office, ledger):
    model = TestModel(call_tools=["ship_laptop"])
    agent = Agent(model, tools=office.tools, output_type=list[int], capabilities=[RollbackCapability(ledger)])

    await agent.run("go")
    async with agent.run_stream("go") as stream:
        await stream.get_output()

    reports = [ledger.report(run_id) for run_id in run_ids(ledger)]
    assert [(report.status, steps(report)) for report in reports] == [("completed", [("ship_laptop", "applied")])] * 2


async def test_an_iteration_that_is_abandoned_fails_the_run(office, ledger):
    async with build(ledger, office.tools, [[AUDIT], [SHIP]]).iter("go") as nodes:
        async for _ in nodes:
            if office.lines:
                break

    assert steps(await settled(ledger)) == [("write_audit", "reversed")]


def test_a_ledger_without_tags_is_refused():
    with pytest.raises(InvalidInput, match="load_policy"):
        RollbackCapability(Ledger(Catalog("office")))
