"""An OpenAI Agents SDK agent whose model goes down after the shipment. The model is scripted, so this needs no key."""

from pathlib import Path

from agents import Agent, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, function_call
from helpdesk import CALLS, TOOLS

from rollback_ledger import Ledger
from rollback_ledger.integrations.openai_agents import RollbackRunner
from rollback_ledger.tools import load_policy, summary_for_model

set_tracing_disabled(True)
turns = [[function_call(name, args, call_id=f"call-{name}")] for name, args in CALLS]
model = ScriptedModel([*turns, ConnectionError("the model is down")])
agent = Agent("helpdesk", model=model, tools=[function_tool(tool) for tool in TOOLS])

with Ledger(load_policy(Path(__file__).with_name("policy.toml"))) as ledger:
    try:
        with ledger.run() as run:  # Optional: it gives us the run's id.
            RollbackRunner(ledger).run_sync(agent, "Provision a laptop for the new hire.")
    except ConnectionError:
        print(summary_for_model(ledger.wait(run.id, timeout=60)))
