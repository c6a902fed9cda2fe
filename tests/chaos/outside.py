"""The simulated outside systems. They live in the supervisor, which is never harmed, and keep the true history."""

import json
import os
import random
import socket
import socketserver
import threading
import time
from collections import defaultdict
from contextlib import suppress
from contextvars import ContextVar

from tests.simulation.app import SETTLE
from tests.simulation.history import ACTION, OUTSIDER, UNDO, Call, Part, Place, Read, Step, Truth, Write

SOCKET = "outside.sock"
ATTEMPTS = ContextVar("attempts", default=())
"""Those that the agent is in."""
_MISHAP_RATE = 0.03


class Outside:
    def __init__(self, runs, seed):
        self.truth = Truth(longest_lag=SETTLE)
        self.runs_left = runs
        self.lock = threading.Lock()
        self._random = random.Random(seed)
        self._writes = defaultdict(list)
        self._editable = []

    def serve(self):
        outside = self

        class Handler(socketserver.StreamRequestHandler):
            def handle(self):
                with suppress(OSError, ValueError):  # The caller was killed.
                    method, *arguments = json.loads(self.rfile.readline())
                    with outside.lock:
                        answer = getattr(outside, method)(*arguments)
                    self.wfile.write(json.dumps(answer).encode())

        class Server(socketserver.ThreadingUnixStreamServer):
            daemon_threads = True
            request_queue_size = 1024

        server = Server(SOCKET, Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return server

    def next_run(self):
        if self.runs_left == 0:
            return None
        self.runs_left -= 1
        return f"run-{self.runs_left}"

    def completed(self, run_id):
        self.truth.told_completed[run_id] = time.time()

    def undo_attempt(self, run_id):
        self.truth.parts.append(Part(run_id, time.time(), (1,)))
        return len(self.truth.parts) - 1

    def told(self, part_number, word):
        part = self.truth.parts[part_number]
        part.told, part.told_at = word, time.time()

    def call(self, by, step_id, caller, key, traits, attempts=()):
        if by == ACTION:
            step = self.truth.steps[step_id] = Step(step_id, key, **traits)
            self.truth.places[step_id] = Place(step.run, tuple(attempts), time.time(), time.time())
            # A plain undo reads nothing first, so its thing is left alone by others.
            if step.undoable and step.readable:
                self._editable = [*self._editable[-50:], key]
        self.truth.calls.append(Call(time.time(), by, step_id, caller))
        return len(self.truth.calls) - 1

    def write(self, call_number, key, value, droppable):
        if not (droppable and self._mishap()):
            call = self.truth.calls[call_number]
            self._land(Write(time.time(), key, value, call.by, call.step, call))

    def read(self, step_id, caller, key, local):
        now = time.time()
        as_of = now - self._random.uniform(0, SETTLE) if not local and self._mishap() else now
        self.truth.reads.append(Read(now, as_of, step_id, caller))
        return next((write.value for write in reversed(self._writes[key]) if write.time <= as_of), None)

    def edit(self):
        """Someone else changes one of the things that were touched lately."""
        with self.lock:
            if self._editable:
                self._land(Write(time.time(), self._random.choice(self._editable), f"edit {time.time()}", OUTSIDER))

    def _mishap(self):
        return self._random.random() < _MISHAP_RATE

    def _land(self, write):
        self._writes[write.resource].append(write)
        self.truth.writes.append(write)


def ask(method, *arguments):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(SOCKET)
        connection.sendall(json.dumps([method, *arguments]).encode() + b"\n")
        with connection.makefile("rb") as answer:
            return json.load(answer)


class RemoteWorld:
    """What the simulation's app calls, in the agents and workers."""

    def act(self, who, key, value, *, local=False, undoable=True, **traits):
        call = ask("call", ACTION, who.step, _caller(), key, {"undoable": undoable, **traits}, ATTEMPTS.get())
        self._write(call, key, value, droppable=False)

    def undo(self, who, key, value, *, local=False, checked=True):
        self._write(ask("call", UNDO, who.step, _caller(), key, {}), key, value, droppable=checked)

    def read(self, who, key, *, local=False):
        return ask("read", who.step, _caller(), key, local)

    def _write(self, call, key, value, droppable):
        # The pauses widen the windows on either side of the effect, for a signal to fall into.
        time.sleep(random.uniform(0, 0.05))
        ask("write", call, key, value, droppable)
        time.sleep(random.uniform(0, 0.05))
        if random.random() < _MISHAP_RATE:
            raise ConnectionError("the connection broke")


def _caller():
    return f"{os.getpid()}/{threading.get_ident()}"
