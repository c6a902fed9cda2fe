"""What people do with cases, one or many at a time."""

from rollback_ledger.casework.acts import Act, Casework, check_note, find_case, find_case_in_full, opening, request_for

__all__ = ["Act", "Casework", "check_note", "find_case", "find_case_in_full", "opening", "request_for"]
