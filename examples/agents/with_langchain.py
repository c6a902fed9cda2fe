"""A LangChain agent whose model goes down after the shipment. The model is scripted, so this needs no key."""

from pathlib import Path

from helpdesk import CALLS, TOOLS
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from rollback_ledger import Ledger
from rollback_ledger.integrations.langchain import RollbackMiddleware, with_rollback
from rollback_ledger.tools import load_policy, summary_for_model


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def script():
    for name, args in CALLS:
        yield AIMessage("", tool_calls=[{"name": name, "args": args, "id": f"call-{name}"}])
    raise ConnectionError("the model is down")


with Ledger(load_policy(Path(__file__).with_name("policy.toml"))) as ledger:
    agent = create_agent(ScriptedModel(messages=script()), TOOLS, middleware=[RollbackMiddleware()])
    agent = with_rollback(agent, ledger)
    try:
        with ledger.run() as run:  # Optional: it gives us the run's id.
            agent.invoke({"messages": ["Provision a laptop for the new hire."]})
    except ConnectionError:
        print(summary_for_model(ledger.wait(run.id, timeout=60)))
