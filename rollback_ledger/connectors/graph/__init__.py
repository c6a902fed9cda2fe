"""Ready-tagged actions for Entra ID and Intune, through Microsoft Graph. See docs/graph.md."""

from rollback_ledger.connectors.graph.actions import Graph
from rollback_ledger.connectors.graph.errors import GraphError, GraphRefused
from rollback_ledger.connectors.graph.sign_in import AppSignIn, SignIn

__all__ = ["AppSignIn", "Graph", "GraphError", "GraphRefused", "SignIn"]
