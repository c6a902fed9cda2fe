"""Ports for servers that are told which one to take."""

import os
import socket
from contextlib import suppress
from itertools import cycle

_FIRST_PORT = 10_000 + os.getpid() % 220 * 100
_PORTS = cycle(range(_FIRST_PORT, _FIRST_PORT + 100))


def free_port():
    """Below those that the system gives out, so that no other test gets it while its server is down."""
    return next(filter(_is_free, _PORTS))


def free_ports(count):
    return [free_port() for _ in range(count)]


def _is_free(port):
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False
