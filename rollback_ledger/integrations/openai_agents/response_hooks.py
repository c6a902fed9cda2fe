"""What happens between a model's response and the calls in it."""

from typing import Any

from agents import Agent, AgentHooks, ModelResponse, RunContextWrapper
from openai.types.responses import ResponseFunctionToolCall

from rollback_ledger.integrations.openai_agents.conversations import stamp
from rollback_ledger.integrations.openai_agents.hosted_tools import note_hosted_calls
from rollback_ledger.integrations.openai_agents.model_tools import open_turn
from rollback_ledger.tools.invocation import CURRENT_INVOCATION


class ResponseHooks(AgentHooks[Any]):
    """Stands in front of an agent's own hooks during a run."""

    def __init__(self, own: AgentHooks[Any] | None) -> None:
        self.own = own

    def __getattribute__(self, name: str) -> Any:
        own = object.__getattribute__(self, "own")
        is_ours = own is None or name in ("own", "on_llm_end") or name.startswith("__")
        return object.__getattribute__(self, name) if is_ours else getattr(own, name)

    async def on_llm_end(self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse) -> None:
        if (invocation := CURRENT_INVOCATION.get()) is not None:
            await note_hosted_calls(invocation, response.output, agent)
            calls = [item for item in response.output if isinstance(item, ResponseFunctionToolCall)]
            for call in calls if invocation.conversation.key is None else ():
                stamp(call)
            await open_turn(invocation, agent, calls)
        if self.own is not None:
            await self.own.on_llm_end(context, agent, response)
