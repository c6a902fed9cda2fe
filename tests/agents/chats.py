"""Conversations of several turns in each real framework, with a record of what the model was sent.

Each turn builds a new agent, so only what the framework can store lasts from one to the next. Every conversation
gets the same call ids, as with some real models.
"""

import asyncio
import json
from uuid import uuid4

import agents
import pydantic_ai
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, SystemMessage, ToolMessage, messages_from_dict, messages_to_dict
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic_ai.messages import ModelMessagesTypeAdapter, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from rollback_ledger.integrations import langchain, openai_agents
from rollback_ledger.integrations import pydantic_ai as pydantic
from tests.agents.frameworks import ChatModel, chat_model, function_model, scripted_model

INSTRUCTIONS = "Be brief."


class Chat:
    """`say` returns the answers to the turn's calls. `instructions` has those of each request to the model."""

    def __init__(self, tools):
        self.tools = tools
        self.id = uuid4().hex
        self.instructions = []
        self.run_ids = []
        self.turns = 0
        self.saved = None

    @property
    def notice(self):
        assert self.instructions[-1].startswith(INSTRUCTIONS)
        return self.instructions[-1].removeprefix(INSTRUCTIONS).strip()

    async def say(self, ledger, script=()):
        self.turns += 1
        return await self._say(ledger, script, f"call-{self.turns}")


class Listener(ChatModel):
    chat: object

    def _generate(self, messages, *args, **kwargs):
        self.chat.requests.append(messages)
        self.chat.instructions.append(messages[0].text)
        return super()._generate(messages, *args, **kwargs)


class LangChainChat(Chat):
    def __init__(self, tools):
        super().__init__([*tools, *langchain.savepoint_tools()])
        self.saver, self.thread, self.requests = InMemorySaver(), {"configurable": {"thread_id": self.id}}, []

    def agent(self, ledger, script=(), prefix="call", **options):
        model = Listener(messages=chat_model(script, prefix).messages, disable_streaming=True, chat=self)
        return langchain.with_rollback(self._graph(model, **options), ledger, on_run=self.run_ids.append)

    def _graph(self, model, **options):
        middleware = [langchain.RollbackMiddleware()]
        return create_agent(
            model, self.tools, system_prompt=INSTRUCTIONS, middleware=middleware, checkpointer=self.saver, **options
        )

    async def _say(self, ledger, script, prefix):
        messages = await self._invoke(self.agent(ledger, script, prefix))
        return [one.text for one in messages if isinstance(one, ToolMessage) and one.tool_call_id.startswith(prefix)]

    async def _invoke(self, agent):
        return (await agent.ainvoke({"messages": ["go"]}, self.thread))["messages"]


class LangChainWithNoThread(LangChainChat):
    def __init__(self, tools):
        super().__init__(tools)
        self.saver, self.saved = None, "[]"

    async def _invoke(self, agent):
        output = await agent.ainvoke({"messages": [*messages_from_dict(json.loads(self.saved)), "go"]})
        self.saved = json.dumps(messages_to_dict(output["messages"]))
        return output["messages"]


class BareGraph(LangChainChat):
    """Sync, with a model node of its own."""

    def _graph(self, model, **options):
        def think(state):
            return {"messages": [model.invoke([SystemMessage(INSTRUCTIONS), *state["messages"]])]}

        return self._around(think, **options)

    def _around(self, think, **options):
        rollback = langchain.RollbackMiddleware()
        tools = ToolNode(self.tools, wrap_tool_call=rollback.wrap_tool_call, awrap_tool_call=rollback.awrap_tool_call)
        graph = StateGraph(MessagesState).add_node("model", think).add_node("tools", tools)
        graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
        return graph.compile(self.saver, **options)

    async def _invoke(self, agent):
        return (await asyncio.to_thread(agent.invoke, {"messages": ["go"]}, self.thread))["messages"]


class StreamingBareGraph(BareGraph):
    def _graph(self, model, **options):
        async def think(state):
            [message] = [one async for one in model.astream([("system", INSTRUCTIONS), *state["messages"]])]
            return {"messages": [AIMessage(message.content, tool_calls=message.tool_calls)]}

        return self._around(think, **options)

    _invoke = LangChainChat._invoke


class PydanticChat(Chat):
    async def _say(self, ledger, script, prefix):
        scripted = function_model(script, prefix).function

        def respond(messages, info):
            self.instructions.append(info.instructions)
            return scripted(messages, info)

        agent = pydantic_ai.Agent(
            FunctionModel(respond),
            instructions=INSTRUCTIONS,
            tools=[*self.tools, *pydantic.savepoint_tools()],
            capabilities=[pydantic.RollbackCapability(ledger, on_run=self.run_ids.append)],
        )
        history = self.saved and ModelMessagesTypeAdapter.validate_json(self.saved)
        result = await agent.run("go", message_history=history, conversation_id=None if history else self.id)
        self.saved = result.all_messages_json()
        parts = [part for message in result.new_messages() for part in message.parts]
        return [str(part.content) for part in parts if isinstance(part, ToolReturnPart)]


class OpenAIChat(Chat):
    """Its history is a list of items."""

    async def _say(self, ledger, script, prefix):
        model = scripted_model(script, prefix)
        tools = [*map(agents.function_tool, self.tools), *openai_agents.savepoint_tools()]
        agent = agents.Agent("office", instructions=INSTRUCTIONS, model=model, tools=tools)
        try:
            result = await self._run(openai_agents.RollbackRunner(ledger, on_run=self.run_ids.append), agent)
        finally:
            self.instructions.extend(call.system_instructions for call in model.calls)
        return [str(item.output) for item in result.new_items if isinstance(item, agents.ToolCallOutputItem)]

    async def _run(self, runner, agent):
        result = await runner.run(agent, [*json.loads(self.saved or "[]"), {"role": "user", "content": "go"}])
        self.saved = json.dumps(result.to_input_list())
        return result


class StreamedOpenAIChat(OpenAIChat):
    async def _run(self, runner, agent):
        input = [*json.loads(self.saved or "[]"), {"role": "user", "content": "go"}]
        async with runner.run_streamed(agent, input) as result:
            [_ async for _ in result.stream_events()]
        self.saved = json.dumps(result.to_input_list())
        return result


class OpenAISessionChat(OpenAIChat):
    async def _run(self, runner, agent):
        session = agents.SQLiteSession(self.id, "sessions.db")
        try:
            return await runner.run(agent, "go", session=session)
        finally:
            session.close()


CHATS_WITH_AN_ID = [LangChainChat, BareGraph, PydanticChat, OpenAISessionChat]
CHATS = [*CHATS_WITH_AN_ID, LangChainWithNoThread, StreamingBareGraph, OpenAIChat, StreamedOpenAIChat]


def listed_under(heading, text):
    """The tools in the groups whose headings begin so."""
    tools, is_within = [], False
    for line in text.splitlines():
        if not line.startswith(("-", " ")):
            is_within = line.startswith(heading)
        elif is_within and line.startswith("- "):
            tools.append(line.partition(": ")[0].rpartition(", ")[2])
    return tools
