"""JSON-RPC messages, one a line.

The proxy reads these itself. An MCP library would parse and rebuild each message, and drop whatever it does not know.
"""

import asyncio
import json
import os
import threading
from collections.abc import AsyncIterator
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, BinaryIO

Message = dict[str, Any]

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603


def decode(line: bytes) -> Any:
    """`None` for a line that is not JSON."""
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def encode(message: Message) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **message}, separators=(",", ":")).encode() + b"\n"


def is_id(value: object) -> bool:
    return isinstance(value, str | int | float)


def text_result(text: str, *, is_error: bool = False) -> Message:
    """The body of a response to `tools/call`."""
    return {"result": {"content": [{"type": "text", "text": text}], "isError": is_error, "resultType": "complete"}}


def error(code: int, text: str) -> Message:
    return {"error": {"code": code, "message": text}}


def take_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Keep stdin and stdout for the protocol alone. Whatever else is printed, by any handler, goes to stderr."""
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    return streams


async def lines_of(stream: BinaryIO) -> AsyncIterator[bytes]:
    """Read on a thread, which unlike asyncio's readers takes files as well as pipes, and lines of any length."""
    loop = asyncio.get_running_loop()
    lines: asyncio.Queue[bytes] = asyncio.Queue()

    def read() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            with suppress(OSError, ValueError):
                for line in stream:
                    loop.call_soon_threadsafe(lines.put_nowait, line)
            loop.call_soon_threadsafe(lines.put_nowait, b"")

    threading.Thread(target=read, name="rollback-ledger-mcp-reader", daemon=True).start()
    while line := await lines.get():
        if line.strip():
            yield line if line.endswith(b"\n") else line + b"\n"


class LineWriter:
    """Writes on a thread, so that a peer which is slow to read holds up nothing else."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._lines: SimpleQueue[bytes | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._write_all, name="rollback-ledger-mcp-writer", daemon=True)
        self._thread.start()

    def write(self, line: bytes) -> None:
        self._lines.put(line)

    async def close(self, timeout: float) -> None:
        self._lines.put(None)
        await asyncio.to_thread(self._thread.join, timeout)

    def _write_all(self) -> None:
        # A peer that has gone shows as the end of what it sends.
        with suppress(OSError), self._stream:
            while (line := self._lines.get()) is not None:
                self._stream.write(line)
                self._stream.flush()
