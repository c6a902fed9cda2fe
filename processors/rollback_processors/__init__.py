"""Reads the log and reacts: the pure core, the state store, processors, workers and pollers."""
