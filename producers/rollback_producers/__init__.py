"""Writes to the log: catalogs, runs, steps and leases, and the SQLite and Kafka writers."""
