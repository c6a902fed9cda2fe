"""Has agents record their calls and read the notice, for which the SDK offers no fitting hook."""

from functools import cache, wraps
from typing import Any, cast

from agents import Agent, Handoff, RunContextWrapper, Tool

from rollback_ledger.integrations.openai_agents.conversations import keys_in
from rollback_ledger.integrations.openai_agents.recording_tools import recorded
from rollback_ledger.integrations.openai_agents.response_hooks import ResponseHooks
from rollback_ledger.tools.invocation import CURRENT_INVOCATION
from rollback_ledger.tools.notices import after_instructions

_RECORDED = "_rollback_ledger_records"


def record_agents(first: Agent[Any]) -> list[Agent[Any]]:
    """Have an agent, and those that it hands off to or uses as tools, record their tool calls during a run.

    They are changed in place, because the SDK tells agents apart by identity. Outside a run they act as before.
    """
    agents = [first]
    for agent in agents:
        if not hasattr(agent, _RECORDED):
            agent.__class__ = _recording_class(cast(Any, agent.__class__))
        linked: list[object] = [getattr(tool, "_agent_instance", None) for tool in agent.tools]
        for handoff in agent.handoffs:
            if isinstance(handoff, Handoff):
                _record_destination(handoff)
            linked.append(handoff._agent_ref() if isinstance(handoff, Handoff) and handoff._agent_ref else handoff)
        agents.extend(one for one in linked if isinstance(one, Agent) and not any(one is seen for seen in agents))
    return agents


def _record_destination(handoff: Handoff[Any, Any]) -> None:
    """A handoff may pick its agent only when it is called."""
    invoke = handoff.on_invoke_handoff

    @wraps(invoke)
    async def invoke_and_record(context: RunContextWrapper[Any], arguments: str) -> Any:
        return record_agents(await invoke(context, arguments))[0]

    if not hasattr(invoke, _RECORDED):
        setattr(invoke_and_record, _RECORDED, True)
        handoff.on_invoke_handoff = invoke_and_record


@cache
def _recording_class(base: Any) -> Any:
    """A subclass, so that the copies which the SDK makes of an agent record too."""

    async def get_all_tools(self: Agent[Any], run_context: RunContextWrapper[Any]) -> list[Tool]:
        tools: list[Tool] = await base.get_all_tools(self, run_context)
        invocation = CURRENT_INVOCATION.get()
        if invocation is None:
            return tools
        invocation.raise_if_failed()  # The SDK asks at every turn.
        return [recorded(tool, invocation) for tool in tools]

    async def get_system_prompt(self: Agent[Any], run_context: RunContextWrapper[Any]) -> str | None:
        own: str | None = await base.get_system_prompt(self, run_context)
        if (invocation := CURRENT_INVOCATION.get()) is None:
            return own
        invocation.conversation.include(keys_in(run_context.turn_input))
        return after_instructions(own, await invocation.notice_async())

    def get_hooks(self: Agent[Any]) -> Any:
        own = vars(self)["hooks"]
        return own if CURRENT_INVOCATION.get() is None else ResponseHooks(own)

    def set_hooks(self: Agent[Any], hooks: Any) -> None:
        vars(self)["hooks"] = hooks.own if isinstance(hooks, ResponseHooks) else hooks

    methods = {"get_all_tools": get_all_tools, "get_system_prompt": get_system_prompt}
    return type(base.__name__, (base,), {**methods, "hooks": property(get_hooks, set_hooks), _RECORDED: True})
