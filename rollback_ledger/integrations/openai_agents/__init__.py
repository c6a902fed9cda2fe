"""The OpenAI Agents SDK. Needs the `openai-agents` extra."""

from rollback_ledger.integrations.extras import from_extra

with from_extra("openai-agents"):
    from rollback_ledger.integrations.openai_agents.model_tools import savepoint_tools
    from rollback_ledger.integrations.openai_agents.runner import RollbackRunner

__all__ = ["RollbackRunner", "savepoint_tools"]
