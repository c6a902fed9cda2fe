"""The contract: events, commands, cases, reports and topic names. Depends on pydantic alone."""
