"""Talks to a stdio MCP server, for the handlers of a policy file and for the proxy."""
