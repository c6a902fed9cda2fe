"""Tags for the tools that a model chooses at run time, and the recording of their calls in any framework."""

from rollback_ledger.tools.calls import ToolError, ToolRefused
from rollback_ledger.tools.catalog import ToolCatalog
from rollback_ledger.tools.invocation import Invocation
from rollback_ledger.tools.policy import load_policy
from rollback_ledger.tools.summary import summary_for_model

__all__ = ["Invocation", "ToolCatalog", "ToolError", "ToolRefused", "load_policy", "summary_for_model"]
