"""Each real framework, with its own scripted model, behind one interface.

A script is a list of turns. A turn is an exception for the model to raise, or a list of calls, each a tool's name,
its arguments and perhaps an id. After the script the model says that it is done.
"""

import asyncio

import agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolErrorMiddleware
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelMessagesTypeAdapter, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from rollback_ledger.integrations.langchain import RollbackMiddleware, with_rollback
from rollback_ledger.integrations.openai_agents import RollbackRunner
from rollback_ledger.integrations.pydantic_ai import RollbackCapability


def turns(script, prefix="call"):
    for number, turn in enumerate(script):
        if isinstance(turn, BaseException):
            yield turn
        else:
            yield [(*call, f"{prefix}-{number}-{index}")[:3] for index, call in enumerate(turn)]


class ChatModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def chat_model(script, prefix="call"):
    def messages():
        for turn in turns(script, prefix):
            if isinstance(turn, BaseException):
                raise turn
            yield AIMessage("", tool_calls=[{"name": name, "args": args, "id": id} for name, args, id in turn])
        yield AIMessage("done")

    return ChatModel(messages=messages(), disable_streaming=True)


def function_model(script, prefix="call"):
    left = turns(script, prefix)

    def respond(messages, info):
        turn = next(left, None)
        if isinstance(turn, BaseException):
            raise turn
        calls = [pydantic_ai.ToolCallPart(*call) for call in turn or ()]
        return pydantic_ai.ModelResponse(calls or [pydantic_ai.TextPart("done")])

    return FunctionModel(respond)


def scripted_model(script, prefix="call"):
    steps = [
        turn if isinstance(turn, BaseException) else [function_call(name, args, call_id=id) for name, args, id in turn]
        for turn in turns(script, prefix)
    ]
    return ScriptedModel([*steps, [assistant_message("done")]])


class Framework:
    """`run` and `resume` return the text of each tool's answer, as the model got it.

    Each builds a new agent, set up to turn a tool's exception into an answer. What a pause leaves in `saved` is
    only what the framework can store.
    """

    def __init__(self, tools):
        self.tools = tools
        self.needs_approval = ()
        self.options = {}
        self.saved = None
        self.invocations = 0

    def prefix(self):
        self.invocations += 1
        return f"call-{self.invocations}"


class LangChain(Framework):
    async def run(self, ledger, script):
        self.saved = InMemorySaver()
        return await self._invoke(ledger, script, {"messages": ["go"]})

    async def resume(self, ledger, script):
        return await self._invoke(ledger, script, Command(resume={"decisions": [{"type": "approve"}]}))

    async def _invoke(self, ledger, script, input):
        middleware = [
            HumanInTheLoopMiddleware(dict.fromkeys(self.needs_approval, True)),
            ToolErrorMiddleware(lambda error, request: "It failed."),
            RollbackMiddleware(),
        ]
        agent = create_agent(
            chat_model(script, self.prefix()), self.tools, middleware=middleware, checkpointer=self.saved
        )
        output = await self._call(
            with_rollback(agent, ledger, **self.options), input, {"configurable": {"thread_id": 7}}
        )
        return [message.text for message in output["messages"] if isinstance(message, ToolMessage)]

    async def _call(self, agent, input, config):
        return await agent.ainvoke(input, config)


class LangChainSync(LangChain):
    async def _call(self, agent, input, config):
        return await asyncio.to_thread(agent.invoke, input, config)


class Forgiving(AbstractCapability):
    async def on_tool_execute_error(self, ctx, *, call, tool_def, args, error):
        return "It failed."


class PydanticAI(Framework):
    async def run(self, ledger, script):
        return await self._invoke(ledger, script, user_prompt="go")

    async def resume(self, ledger, script):
        history = ModelMessagesTypeAdapter.validate_json(self.saved[0])
        results = pydantic_ai.DeferredToolResults(approvals=dict.fromkeys(self.saved[1], True))
        return await self._invoke(ledger, script, message_history=history, deferred_tool_results=results)

    async def _invoke(self, ledger, script, **input):
        agent = pydantic_ai.Agent(
            function_model(script, self.prefix()),
            tools=[
                pydantic_ai.Tool(tool, requires_approval=tool.__name__ in self.needs_approval) for tool in self.tools
            ],
            output_type=[str, pydantic_ai.DeferredToolRequests],
            capabilities=[Forgiving(), RollbackCapability(ledger, **self.options)],
        )
        result = await agent.run(**input)
        if isinstance(result.output, pydantic_ai.DeferredToolRequests):
            self.saved = result.all_messages_json(), [call.tool_call_id for call in result.output.approvals]
        parts = [part for message in result.all_messages() for part in message.parts]
        return [part.model_response_str() for part in parts if isinstance(part, ToolReturnPart)]


class OpenAIAgents(Framework):
    async def run(self, ledger, script):
        return await self._invoke(ledger, self._agent(script), "go")

    async def resume(self, ledger, script):
        agent = self._agent(script)
        state = await agents.RunState.from_string(agent, self.saved)
        for interruption in state.get_interruptions():
            state.approve(interruption)
        return await self._invoke(ledger, agent, state)

    def _agent(self, script):
        tools = [agents.function_tool(tool, needs_approval=tool.__name__ in self.needs_approval) for tool in self.tools]
        return agents.Agent("office", model=scripted_model(script, self.prefix()), tools=tools)

    async def _invoke(self, ledger, agent, input):
        result = await RollbackRunner(ledger, **self.options).run(agent, input)
        if result.interruptions:
            self.saved = result.to_state().to_string()
        return [str(item.output) for item in result.new_items if isinstance(item, agents.ToolCallOutputItem)]


FRAMEWORKS = [LangChain, LangChainSync, PydanticAI, OpenAIAgents]
