"""Gives tags the review that a database migration gets: a lock file, and what has changed since it was written."""
