"""Moves a ledger's events out to JSON Lines and into another ledger, on either log."""
