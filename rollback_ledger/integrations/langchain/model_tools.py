"""The savepoint and rewind tools, as LangChain's."""

from langchain_core.tools import BaseTool, StructuredTool, ToolException

from rollback_ledger.tools.calls import own_tool
from rollback_ledger.tools.invocation import current_invocation
from rollback_ledger.tools.model_savepoints import DESCRIPTIONS, Answer

REMEDY = "Wrap the agent, as in `agent = with_rollback(agent, ledger)`."


def savepoint_tools() -> list[BaseTool]:
    """Two tools with which the model can set a savepoint, and undo what it has done since."""
    return [_tool(name) for name in DESCRIPTIONS]


def _tool(tool: str) -> BaseTool:
    @own_tool
    def call(name: str) -> str:
        return _text_of(current_invocation(REMEDY).call_own(tool, name))

    @own_tool
    async def call_async(name: str) -> str:
        return _text_of(await current_invocation(REMEDY).call_own_async(tool, name))

    return StructuredTool.from_function(call, call_async, tool, DESCRIPTIONS[tool], handle_tool_error=True)


def _text_of(answer: Answer) -> str:
    if answer.is_error:
        raise ToolException(answer.text)
    return answer.text
