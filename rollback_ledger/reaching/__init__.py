"""How a process reaches a ledger: where it is, how its log is opened, and the client that asks it."""
