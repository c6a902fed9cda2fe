"""Asking for bulk rollbacks, and telling of them."""
