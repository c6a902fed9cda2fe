"""Keeps the Kafka clients' retries and secrets out of the app's log."""

import logging
import sys
from types import FrameType

CLIENT_ID = "rollback-ledger"

_CLIENT_THREADS = (f"kafka-io-{CLIENT_ID}", f"{CLIENT_ID}-network-thread")
_GO_BETWEENS = ("kafka", "logging", "contextlib")
_OUR_PACKAGES = ("rollback_ledger", "rollback_processors", "rollback_producers")
_WIRE_LOGGERS = ("kafka.net.connection", "kafka.protocol.parser", "aiokafka.conn")


def quieten_our_clients() -> None:
    """kafka-python logs each retry as an error. Clients that the app makes for itself go on doing so."""
    # A logger's filters do not see its children's records.
    for name, logger in list(logging.root.manager.loggerDict.items()):
        if name.partition(".")[0] == "kafka" and isinstance(logger, logging.Logger):
            logger.addFilter(_is_wanted)


def hide_wire_dumps() -> None:
    """At DEBUG the clients log each request's bytes, the login's among them."""
    for name in _WIRE_LOGGERS:
        logging.getLogger(name).addFilter(_is_above_debug)


def _is_above_debug(record: logging.LogRecord) -> bool:
    return record.levelno > logging.DEBUG


def _is_wanted(record: logging.LogRecord) -> bool:
    library = logging.getLogger("kafka")
    if library.level == logging.INFO or library.isEnabledFor(logging.DEBUG):
        return True
    return record.threadName not in _CLIENT_THREADS and _package_behind(sys._getframe(1)) not in _OUR_PACKAGES


def _package_behind(frame: FrameType | None) -> str | None:
    """Whose call into kafka-python this frame is part of."""
    while frame is not None:
        package: str = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in _GO_BETWEENS:
            return package
        frame = frame.f_back
    return None
