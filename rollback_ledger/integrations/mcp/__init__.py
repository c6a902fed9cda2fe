"""A proxy that puts the ledger in front of any stdio MCP server."""
