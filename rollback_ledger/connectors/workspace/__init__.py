"""A folder in which shell commands and Python code can be undone, with no undo to write."""

from rollback_ledger.connectors.files.errors import FileRefused
from rollback_ledger.connectors.workspace.policy import WorkspacePolicy
from rollback_ledger.connectors.workspace.workspace import Workspace

__all__ = ["FileRefused", "Workspace", "WorkspacePolicy"]
