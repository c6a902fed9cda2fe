"""The process that keeps a project's ledger open, so that a hook need not. It answers one request at a time."""

import json
import logging
import marshal
import os
import signal
import socket
import sys
import time
from collections import deque
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from rollback_ledger.connectors.workspace.masking import masked
from rollback_ledger.hooks import client, undoing
from rollback_ledger.hooks.agents import AGENTS, Moment
from rollback_ledger.hooks.payloads import Payload
from rollback_ledger.hooks.project import URL_VARIABLE, Project
from rollback_ledger.hooks.reach import is_harmless
from rollback_ledger.hooks.recorder import Recorder
from rollback_producers.errors import NotApplied
from rollback_producers.secrets import describe
from rollback_schemas.errors import LedgerError
from rollback_schemas.reports import printable

logger = logging.getLogger("rollback_ledger")

IDLE_SECONDS = 15 * 60

_TICK_SECONDS = 0.5
_SECONDS_TO_SEND = 10
_HOOKS_REMEMBERED = 100
_EXPECTED = (LedgerError, NotApplied, OSError)

Request = dict[str, Any]


class Helper:
    def __init__(self, project: Project, listener: socket.socket) -> None:
        self._project, self._listener = project, listener
        self._stamp = client.stamp(os.environ)
        self._opened: Recorder | None = None
        self._to_close = ExitStack()
        self._handled: deque[float] = deque(maxlen=_HOOKS_REMEMBERED)
        """By their deadlines. A sender can give up, and leave a trace, while its hook is being handled."""
        self._is_stopping = False
        self._wants_a_first_look = False

    def serve(self) -> None:
        self._listener.settimeout(_TICK_SECONDS)
        heard_at, lock = time.monotonic(), self._lock_identity()
        while not self._is_stopping:
            try:
                connection, _ = self._listener.accept()
            except TimeoutError:
                is_gone = not self._project.root.exists() or self._lock_identity() != lock
                self._is_stopping |= is_gone or time.monotonic() - heard_at > IDLE_SECONDS
                continue
            with connection, suppress(OSError, EOFError, ValueError):
                connection.settimeout(_SECONDS_TO_SEND)
                with connection.makefile("rb") as incoming:
                    request = marshal.loads(incoming.read())
                connection.sendall(self._answer(request))
            self._look_ahead()
            heard_at = time.monotonic()
        if self._lock_identity() == lock:
            (self._project.state / client.SOCKET).unlink(missing_ok=True)
        self._close()

    def stop(self, *_: object) -> None:
        self._is_stopping = True

    def _close(self) -> None:
        self.stop()
        self._to_close.close()

    def _answer(self, request: Request) -> bytes:
        if request["kind"] == "stop":
            self._close()
        if request["kind"] in ("pid", "stop"):
            return marshal.dumps(os.getpid(), 4)
        if request["stamp"] != self._stamp:
            self.stop()
            return b""
        return marshal.dumps(self._hook(request) if request["kind"] == "hook" else self._command(request), 4)

    def _command(self, request: Request) -> tuple[str, Any]:
        """An error's message, or else the answer."""
        try:
            recorder = self._recorder()
            if request["kind"] == "preview":
                return "", undoing.preview(recorder, request["turns"]).model_dump()
            if request["kind"] == "undo":
                return "", undoing.undo(recorder, request["turns"], request["previewed"], request["by"]).model_dump()
        except Exception as error:
            return _cause(error), None
        return "", None

    def _hook(self, request: Request) -> client.Answer:
        if time.time() > request["expires_at"]:
            # Its sender has given up, and has left a trace.
            return client.warning("It waited too long.")
        try:
            payload = self._payload(request)
        except (ValueError, RecursionError) as error:
            answer = client.refusal if client.comes_before_a_call(request["payload"]) else client.warning
            return answer(f"The hook's payload cannot be read: {error}.")
        try:
            notice = self._recorder().handle(payload, request["env"])
        except Exception as error:
            cause = masked(_cause(error), request["env"])
            if payload.moment is Moment.BEFORE_CALL:
                return client.warning(cause) if is_harmless(payload) else client.refusal(cause)
            client.leave_a_trace(str(self._project.state), request)
            return client.warning(cause)
        self._handled.append(request["expires_at"])
        self._wants_a_first_look = payload.moment is Moment.SESSION_STARTED
        if notice is None:
            return 0, "", ""
        context = {"hookEventName": payload.agent.event_for(Moment.PROMPTED), "additionalContext": notice}
        return 0, json.dumps({"hookSpecificOutput": context}), ""

    def _payload(self, request: Request) -> Payload:
        return Payload.read(AGENTS[request["agent"]], request["payload"], self._project.root)

    def _recorder(self) -> Recorder:
        """Opened only now, so that a ledger that cannot be opened is an answer and not a crash."""
        if self._opened is None:
            self._opened = Recorder(self._project, os.environ.get(URL_VARIABLE) or self._project.own_url)
            self._to_close.callback(self._opened.close)
        for trace in sorted((self._project.state / client.MISSED).glob("*.hook")):
            try:
                request = marshal.loads(trace.read_bytes())
                payload = self._payload(request)
            except (EOFError, ValueError, RecursionError):
                logger.warning("The trace of a missed hook cannot be read: %s", trace)
            else:
                if request["was_blocked"] or request["expires_at"] not in self._handled:
                    self._opened.catch_up(payload, os.environ, was_blocked=request["was_blocked"])
            trace.unlink()
        return self._opened

    def _look_ahead(self) -> None:
        """The first snapshot copies the whole project. It is taken while the user types."""
        if self._wants_a_first_look and self._opened is not None:
            self._wants_a_first_look = False
            with suppress(*_EXPECTED):
                self._opened.calls.folder.look()

    def _lock_identity(self) -> int | None:
        with suppress(OSError):
            return (self._project.state / client.LOCK).stat().st_ino
        return None


def _cause(error: Exception) -> str:
    if not isinstance(error, _EXPECTED):
        logger.error("A request failed.", exc_info=error)
    return printable(describe(error, with_type=not isinstance(error, _EXPECTED)))


def main(root: str, state: str, listener: str) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s: %(message)s")
    helper = Helper(Project(Path(root), Path(state)), socket.socket(fileno=int(listener)))
    signal.signal(signal.SIGTERM, helper.stop)
    try:
        helper.serve()
    except Exception:
        logger.exception("The helper process failed.")
    # At once. Collecting a step that is still open would try to end it, in a log that is closed.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
