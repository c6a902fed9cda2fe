"""LangChain agents and LangGraph graphs. Needs the `langchain` extra."""

from rollback_ledger.integrations.extras import from_extra

with from_extra("langchain"):
    from rollback_ledger.integrations.langchain.graphs import RecordedGraph as RecordedGraph
    from rollback_ledger.integrations.langchain.graphs import with_rollback
    from rollback_ledger.integrations.langchain.middleware import RollbackMiddleware
    from rollback_ledger.integrations.langchain.model_tools import savepoint_tools

__all__ = ["RollbackMiddleware", "savepoint_tools", "with_rollback"]
