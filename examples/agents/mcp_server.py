"""The helpdesk's tools as an ordinary MCP server, which has no part in the rollback but to offer them."""

from helpdesk import AUDIT_LOG, POLICIES, TOOLS
from mcp.server import MCPServer

server = MCPServer("helpdesk", log_level="WARNING")
for tool in TOOLS:
    server.add_tool(tool)


@server.tool()
def list_audit() -> list[str]:
    """List the lines of the audit log."""
    return AUDIT_LOG.read_text().splitlines() if AUDIT_LOG.exists() else []


@server.tool()
def remove_audit(line: str) -> None:
    """Remove a line from the audit log."""
    AUDIT_LOG.write_text("".join(f"{kept}\n" for kept in list_audit() if kept != line))


@server.tool()
def unassign_policy(device: str, policy: str) -> None:
    """Take a compliance policy off a device."""
    (POLICIES / device / policy).unlink(missing_ok=True)


if __name__ == "__main__":
    server.run()
