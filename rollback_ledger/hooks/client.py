"""What an agent runs for each hook: it hands the payload to the project's helper process, and relays the answer.

It runs as a script under `python -I -S`, twice for each tool call. So it imports nothing of the package, and on its
usual path nothing but the cheapest of the standard library. Installed settings name this file and its arguments.
"""

# pathlib takes longer to import than all of this takes to run.
# ruff: noqa: PTH101, PTH103, PTH104, PTH108, PTH111, PTH113, PTH116, PTH117, PTH118, PTH119, PTH120, PTH123

import _socket
import marshal
import os
import sys
import time
from _blake2 import blake2b

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

SETTINGS_FILES = {
    "claude-code": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
}
DEADLINE_SECONDS = 50
"""Shorter than the timeout that is installed, after which an agent would go on in silence."""
SOCKET, LOCK, LOG, MISSED = "helper.sock", "helper.lock", "helper.log", "missed"

Answer = tuple[int, str, str]
"""A hook's exit status, standard output and standard error."""

_STARTS = 3
_LONGEST_ADDRESS = 100


def state_folder(root: str) -> str:
    """Outside the project, so that no command that clears the project out takes the way back with it."""
    home = os.environ.get("XDG_STATE_HOME", "")
    home = home if os.path.isabs(home) else os.path.expanduser("~/.local/state")
    name = "".join(c if c.isascii() and c.isalnum() else "-" for c in os.path.basename(root)[:20])
    digest = blake2b(os.fsencode(root), digest_size=6).hexdigest()
    return os.path.join(home, "rollback-ledger", "projects", f"{name}-{digest}")


def stamp(env: "Mapping[str, str]") -> str:
    """A helper makes way for a caller with another stamp: one of another release, or for another ledger."""
    script = os.stat(__file__)
    return ascii((script.st_ino, script.st_mtime_ns, *(env.get(f"ROLLBACK_LEDGER_{n}", "") for n in ("URL", "SITE"))))


def ask(root: str, state: str, env: dict[str, str], request: dict[str, "Any"], seconds: float) -> "Any":
    """The helper's answer. One is started if none runs. Raises `OSError` if no answer comes."""
    give_up_at, starts = time.monotonic() + seconds, 0
    message = marshal.dumps({"stamp": stamp(env), "env": env, **request}, 4)
    while (left := give_up_at - time.monotonic()) > 0:
        try:
            if answer := exchange(state, message, left):
                return marshal.loads(answer)
        except (FileNotFoundError, ConnectionError):
            pass
        if starts == _STARTS:
            raise OSError(f"The helper process does not start. See {os.path.join(state, LOG)}")
        if _start_helper(root, state, env):
            starts += 1
        else:
            time.sleep(0.01)
    raise TimeoutError


def exchange(state: str, message: bytes, seconds: float) -> bytes:
    """Empty if the helper ended before it answered."""
    connection, folder = _socket.socket(_socket.AF_UNIX), os.open(state, os.O_RDONLY)
    try:
        connection.settimeout(seconds)
        connection.connect(_address(state, folder))
        connection.sendall(message)
        connection.shutdown(_socket.SHUT_WR)
        return b"".join(iter(lambda: connection.recv(1 << 16), b""))
    finally:
        connection.close()
        os.close(folder)


def _address(state: str, folder: int) -> str:
    path = os.path.join(state, SOCKET)
    return path if len(os.fsencode(path)) <= _LONGEST_ADDRESS else f"/proc/self/fd/{folder}/{SOCKET}"


def _start_helper(root: str, state: str, env: dict[str, str]) -> bool:
    """False if another holds the lock. The helper is handed the lock and a socket that already queues callers."""
    import fcntl
    import socket
    import subprocess
    from contextlib import ExitStack, suppress

    os.makedirs(state, mode=0o700, exist_ok=True)
    with ExitStack() as held:
        lock = held.enter_context(open(os.path.join(state, LOCK), "ab"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        held.callback(os.close, folder := os.open(state, os.O_RDONLY))
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(state, SOCKET))
        listener = held.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(_address(state, folder))
        os.chmod(os.path.join(state, SOCKET), 0o600)
        listener.listen(socket.SOMAXCONN)
        subprocess.Popen(
            [sys.executable, "-E", "-P", "-m", "rollback_ledger.hooks.helper", root, state, str(listener.fileno())],
            cwd=state,
            env=env,
            # An agent waits until a hook's output is closed, so the helper must inherit none of it.
            stdin=subprocess.DEVNULL,
            stdout=held.enter_context(open(os.path.join(state, LOG), "ab")),
            stderr=subprocess.STDOUT,
            pass_fds=(lock.fileno(), listener.fileno()),
            start_new_session=True,
        )
    return True


def _project(agent: str, root: str, state: str) -> tuple[str, str]:
    """Settings travel with a project that is moved, copied or cloned, and the copy has a record of its own."""
    try:
        folder = os.path.realpath(os.environ.get("CLAUDE_PROJECT_DIR", ".") if agent == "claude-code" else ".")
    except OSError:
        folder = root
    while folder not in (root, "/"):
        settings = os.path.join(folder, SETTINGS_FILES[agent])
        if os.path.isfile(settings):
            with open(settings, "rb") as file:
                if os.path.basename(state).encode() in file.read():
                    return folder, state_folder(folder)
        folder = os.path.dirname(folder)
    return root, state if os.access(state, os.W_OK) else state_folder(root)


def leave_a_trace(state: str, request: dict[str, "Any"], *, was_blocked: bool = False) -> bool:
    """The next helper puts it on record, so that `undo` does not claim to have covered this call."""
    try:
        os.makedirs(os.path.join(state, MISSED), mode=0o700, exist_ok=True)
        path = os.path.join(state, MISSED, f"{time.time_ns()}-{os.getpid()}")
        with open(f"{path}.draft", "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            marshal.dump({**request, "env": {}, "was_blocked": was_blocked}, file, 4)
        os.rename(f"{path}.draft", f"{path}.hook")
    except OSError:
        return False
    return True


def comes_before_a_call(payload: bytes) -> bool:
    """It can tell also of a payload that is damaged."""
    import re

    return re.search(rb'"hook_event_name"\s*:\s*"(PreToolUse|BeforeTool)"', payload) is not None


def refusal(cause: str) -> Answer:
    return 2, "", f"Rollback Ledger stopped this call, because it could not be recorded. {cause}\n"


def warning(cause: str) -> Answer:
    import json

    return 0, json.dumps({"systemMessage": f"Rollback Ledger could not record this. {cause}"}), ""


def _without_the_helper(state: str, request: dict[str, "Any"], error: Exception) -> Answer:
    is_before, is_slow = comes_before_a_call(request["payload"]), isinstance(error, TimeoutError)
    cause = f"The helper process did not answer within {DEADLINE_SECONDS} s. Try again." if is_slow else str(error)
    # A helper that is slow is still taking the snapshot, which the call would spoil.
    is_traced = leave_a_trace(state, request, was_blocked=is_before and is_slow)
    return refusal(cause) if is_before and (is_slow or not is_traced) else warning(cause)


def main(agent: str, root: str, state: str) -> int:
    payload = sys.stdin.buffer.read()
    request = {"kind": "hook", "agent": agent, "payload": payload, "expires_at": time.time() + DEADLINE_SECONDS}
    try:
        root, state = _project(agent, root, state)
        status, output, complaint = ask(root, state, dict(os.environ), request, DEADLINE_SECONDS)
    except Exception as error:
        status, output, complaint = _without_the_helper(state, request, error)
    sys.stdout.write(output)
    sys.stderr.write(complaint)
    return int(status)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:4]))
