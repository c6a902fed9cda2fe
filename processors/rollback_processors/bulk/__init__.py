"""What a bulk rollback would do, and how far one has come."""
