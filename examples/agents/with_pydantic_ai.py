"""A Pydantic AI agent whose model goes down after the shipment. The model is scripted, so this needs no key."""

from pathlib import Path

from helpdesk import CALLS, TOOLS
from pydantic_ai import Agent, ModelResponse, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from rollback_ledger import Ledger
from rollback_ledger.integrations.pydantic_ai import RollbackCapability
from rollback_ledger.tools import load_policy, summary_for_model

calls = iter(CALLS)


def scripted_model(messages, info):
    for name, args in calls:
        return ModelResponse([ToolCallPart(name, args)])
    raise ConnectionError("the model is down")


with Ledger(load_policy(Path(__file__).with_name("policy.toml"))) as ledger:
    agent = Agent(FunctionModel(scripted_model), tools=TOOLS, capabilities=[RollbackCapability(ledger)])
    try:
        with ledger.run() as run:  # Optional: it gives us the run's id.
            agent.run_sync("Provision a laptop for the new hire.")
    except ConnectionError:
        print(summary_for_model(ledger.wait(run.id, timeout=60)))
