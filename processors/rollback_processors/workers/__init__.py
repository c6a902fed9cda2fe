"""Workers and pollers: the only place where a rollback runs the user's code."""

from rollback_processors.workers.worker import Worker

__all__ = ["Worker"]
