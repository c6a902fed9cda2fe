"""Labels through each real framework, an own loop and the MCP proxy."""

import subprocess

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent

from rollback_ledger import InvalidInput
from rollback_ledger.integrations.langchain import RollbackMiddleware, with_rollback
from rollback_ledger.integrations.openai_agents import RollbackRunner
from rollback_ledger.integrations.pydantic_ai import RollbackCapability
from rollback_ledger.tools import Invocation
from tests.agents.frameworks import FRAMEWORKS, chat_model, function_model, scripted_model
from tests.agents.office import AUDIT, SHIP, only_run, run_ids
from tests.agents.proxying import bare_proxy, proxy_command  # noqa: F401
from tests.support.waiting import PATIENCE

FIXED = {"version": "7", "tenant": "none"}


@pytest.mark.parametrize("framework", FRAMEWORKS)
async def test_a_run_keeps_the_labels_that_it_started_with_when_it_is_resumed(framework, office, ledger):
    agent = framework(office.tools)
    agent.needs_approval, agent.options = ["ship_laptop"], {"labels": {"version": 7}}
    await agent.run(ledger, [[SHIP]])
    agent.options = {"labels": {"version": 8}}
    await agent.resume(ledger, [])
    assert (only_run(ledger).status, only_run(ledger).labels) == ("completed", {"version": "7"})


async def call_langchain(office, ledger, labels):
    agent = create_agent(chat_model([[AUDIT]]), office.tools, middleware=[RollbackMiddleware()])
    config = {"metadata": {"rollback_labels": labels}}
    await with_rollback(agent, ledger, labels=FIXED).ainvoke({"messages": ["go"]}, config)


async def call_pydantic_ai(office, ledger, labels):
    capabilities = [RollbackCapability(ledger, labels=FIXED)]
    agent = pydantic_ai.Agent(function_model([[AUDIT]]), tools=office.tools, capabilities=capabilities)
    await agent.run("go", metadata={"rollback_labels": labels})


async def call_openai_agents(office, ledger, labels):
    agent = agents.Agent("office", model=scripted_model([[AUDIT]]), tools=list(map(agents.function_tool, office.tools)))
    await RollbackRunner(ledger, labels=FIXED).run(agent, "go", labels=labels)


@pytest.mark.parametrize("call", [call_langchain, call_pydantic_ai, call_openai_agents])
async def test_one_invocation_adds_labels_and_a_bad_one_stops_it_before_any_tool(call, office, ledger):
    with pytest.raises(InvalidInput, match="cannot name a label"):
        await call(office, ledger, {"a b": "c"})
    assert office.lines == []
    await call(office, ledger, {"tenant": "acme"})
    assert only_run(ledger).labels == {"version": "7", "tenant": "acme"}


@pytest.mark.parametrize("labels", [{"a b": "c"}, {"version": 7.1}, {"version": ""}, ["version=7"], ""])
def test_bad_labels_fail_at_set_up(office, ledger, labels):
    graph = create_agent(chat_model([]), office.tools, middleware=[RollbackMiddleware()])
    for set_up in (Invocation, RollbackRunner, RollbackCapability, lambda *a, **k: with_rollback(graph, *a, **k)):
        with pytest.raises(InvalidInput, match="label"):
            set_up(ledger, labels=labels)


def test_an_own_loop_labels_its_run_and_its_children(ledger):
    with Invocation(ledger, labels=FIXED) as invocation:
        invocation.call(*AUDIT, lambda: "written")
        with ledger.run("child", parent=invocation.run.handle):
            pass
    assert [ledger.report(run_id).labels for run_id in run_ids(ledger)] == [FIXED, FIXED]


def test_labels_that_a_joined_run_cannot_get_are_not_dropped_silently(ledger, caplog):
    with ledger.run("r", labels={"version": "7"}), Invocation(ledger, labels=FIXED):
        pass
    assert "Run 'r' had begun, so it lacks the labels tenant." in caplog.text


def test_the_proxy_labels_each_run(bare, ledger):
    pipe = bare("", "--label", "version=7", "--label", "query=a=b")
    for user in (1, 2):
        run_id = pipe.call("grant", {"user": user})["_meta"]["rollback-ledger/run-id"]
        pipe.call("rollback_ledger_finish", {})
        assert ledger.report(run_id).labels == {"version": "7", "query": "a=b"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("labels", "problem"), [(["version"], "version=7"), (["a b=c"], "cannot name"), (["a=1", "a=2"], "two values")]
)
def test_the_proxy_refuses_a_bad_label_before_it_starts_the_server(sqlite_url, labels, problem):
    command = proxy_command(sqlite_url, "policy.toml", ["true"], *(f"--label={label}" for label in labels))
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert (done.returncode, done.stdout, problem in done.stderr) == (2, "", True)
