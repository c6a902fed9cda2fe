"""Logs rollbacks and cases as they happen. `lines` has the wording, and the others find out what is news."""
