"""Prometheus metrics. They are read from the ledger, so every process that holds the same events reports the same."""

from rollback_processors.metrics.exporter import CONTENT_TYPE, Metrics

__all__ = ["CONTENT_TYPE", "Metrics"]
