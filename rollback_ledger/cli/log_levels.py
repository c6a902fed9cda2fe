"""How much a command logs."""

import logging
from enum import StrEnum
from typing import Annotated

import typer

logger = logging.getLogger("rollback_ledger")


class Level(StrEnum):
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


LogLevel = Annotated[
    Level,
    typer.Option(
        envvar="ROLLBACK_LEDGER_LOG_LEVEL",
        case_sensitive=False,
        help="`info` logs each rollback to stderr, and `warning` only what needs a person.",
    ),
]


def log_from(level: Level) -> None:
    logger.setLevel(level.name)


def leave_rollbacks_unlogged() -> None:
    """For a command that tells of them in its own way."""
    from rollback_processors.news.lines import EVENT_FIELD

    logger.addFilter(lambda record: not hasattr(record, EVENT_FIELD))
