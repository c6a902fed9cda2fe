"""Runs a shell command in a session of its own, and finds the processes that it left."""

import hashlib
import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, NamedTuple

from rollback_schemas.errors import InvalidInput

MAX_OUTPUT_BYTES = 4 << 20
"""Of each stream. Beyond that, its start and its end are kept."""

_MAX_ARGUMENT_BYTES = 128 << 10
_PIPE_BYTES = 1 << 20
_GRACE_SECONDS = 2.0
_POLL_SECONDS = 0.02
# A detached `git gc --auto` would go on rewriting .git after the step has ended.
_GIT_SETTINGS = {"gc.autoDetach": "false", "maintenance.autoDetach": "false"}

_sessions: dict[str, int] = {}
"""By mark, until they are found empty. They give away the children that have cleared their environment."""


class Finished(NamedTuple):
    returncode: int
    """Negative if a signal ended the shell."""
    stdout: str
    stderr: str
    timed_out: bool


def run_command(
    command: str,
    *,
    cwd: Path,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    input: str | bytes | None = None,
    mark: str,
) -> Finished:
    """Run it with bash. Returns when the shell ends, even if a child keeps its output open."""
    if "\0" in command:
        raise InvalidInput("A command cannot hold a NUL character.")
    with ExitStack() as stack:
        script, arguments, inherited = os.fsencode(command), ["-c", "--", command], []
        if len(script) >= _MAX_ARGUMENT_BYTES:
            inherited = [stack.enter_context(_in_memory(script)).fileno()]
            arguments = [f"/dev/fd/{inherited[0]}"]
        given = input.encode(errors="surrogateescape") if isinstance(input, str) else input
        shell = subprocess.Popen(
            # Without --norc, bash reads ~/.bashrc when it believes that sshd started it.
            ["bash", "--norc", *arguments],
            cwd=cwd,
            env=_environment(os.environ if env is None else env, cwd, mark),
            stdin=subprocess.DEVNULL if given is None else stack.enter_context(_in_memory(given)),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=inherited,
            start_new_session=True,
        )
    _sessions[mark] = shell.pid
    assert shell.stdout and shell.stderr
    stdout, stderr = _Output(shell.stdout), _Output(shell.stderr)
    has_ended = False
    try:
        has_ended = _follow(shell, (stdout, stderr), timeout)
    finally:
        if not has_ended:
            _end_session(shell)
        printed = stdout.finish(), stderr.finish()
    return Finished(shell.returncode, *printed, timed_out=not has_ended)


def left_running(mark: str) -> tuple[str, ...]:
    """Describes the live processes that came from the command with this mark. Any process of the same user can ask."""
    variable = _variable(mark).encode()
    session_of = dict(_processes())
    sessions = {session for pid, session in session_of.items() if variable in _read(pid, "environ")}
    if mark in _sessions:
        sessions.add(_sessions[mark])
    # Only the name is given, since arguments can hold secrets.
    found = tuple(f"{name} (process {pid})" for pid, name in _living(session_of, sessions).items())
    if not found:
        _sessions.pop(mark, None)
    return found


class _Output:
    def __init__(self, pipe: IO[bytes]) -> None:
        self.pipe = pipe
        self._kept = bytearray()
        self._dropped = 0
        os.set_blocking(pipe.fileno(), False)

    def read(self) -> bool:
        """Take what the pipe holds. False once every writer has closed it."""
        try:
            chunk = os.read(self.pipe.fileno(), _PIPE_BYTES)
        except BlockingIOError:
            return True
        self._kept += chunk
        if len(self._kept) > 2 * MAX_OUTPUT_BYTES:
            self._drop_the_middle()
        return bool(chunk)

    def finish(self) -> str:
        if self.read() and self.read():
            # Closing the pipe would kill the child that still holds it, at its next write.
            threading.Thread(target=self._discard_the_rest, daemon=True).start()
        else:
            self.pipe.close()
        self._drop_the_middle()
        if self._dropped:
            middle = MAX_OUTPUT_BYTES // 2
            self._kept[middle:middle] = f"\n[{self._dropped:,} bytes left out]\n".encode()
        return self._kept.decode(errors="replace")

    def _drop_the_middle(self) -> None:
        excess = max(0, len(self._kept) - MAX_OUTPUT_BYTES)
        del self._kept[MAX_OUTPUT_BYTES // 2 : MAX_OUTPUT_BYTES // 2 + excess]
        self._dropped += excess

    def _discard_the_rest(self) -> None:
        with self.pipe:
            os.set_blocking(self.pipe.fileno(), True)
            while os.read(self.pipe.fileno(), _PIPE_BYTES):
                pass


def _follow(shell: subprocess.Popen[bytes], outputs: tuple[_Output, ...], timeout: float | None) -> bool:
    """Read until the shell ends. False if the time ran out first."""
    started = time.monotonic()
    with selectors.DefaultSelector() as selector:
        for output in outputs:
            selector.register(output.pipe, selectors.EVENT_READ, output)
        while shell.poll() is None:
            if timeout is not None and time.monotonic() - started >= timeout:
                return False
            if not selector.get_map():
                with suppress(subprocess.TimeoutExpired):
                    shell.wait(_POLL_SECONDS)
                continue
            for key, _ in selector.select(_POLL_SECONDS):
                if not key.data.read():
                    selector.unregister(key.fileobj)
    return True


def _end_session(shell: subprocess.Popen[bytes]) -> None:
    """Not its group alone, since `timeout` and job control make groups of their own. TERM lets git drop its locks."""
    for ending in (signal.SIGTERM, signal.SIGKILL):
        give_up_at = time.monotonic() + _GRACE_SECONDS
        told: set[int] = set()
        while (alive := _living(dict(_processes()), {shell.pid})) and time.monotonic() < give_up_at:
            # The shell goes first, or it would start its next command.
            for pid in sorted(alive.keys() - told, key=lambda pid: pid != shell.pid):
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, ending)
            told.update(alive)
            time.sleep(_POLL_SECONDS)
    shell.wait()


def _environment(env: Mapping[str, str], cwd: Path, mark: str) -> dict[str, str]:
    marked = {**env, "PWD": os.path.realpath(cwd), _variable(mark): "1"}
    count = env.get("GIT_CONFIG_COUNT") or "0"
    if count.isdecimal():
        for number, (key, value) in enumerate(_GIT_SETTINGS.items(), int(count)):
            marked |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        marked["GIT_CONFIG_COUNT"] = str(int(count) + len(_GIT_SETTINGS))
    return marked


def _variable(mark: str) -> str:
    """The mark is in the name, so a command that runs commands of its own passes on both marks."""
    return f"ROLLBACK_LEDGER_MARK_{hashlib.sha256(os.fsencode(mark)).hexdigest()[:24]}"


def _in_memory(content: bytes) -> IO[bytes]:
    file = os.fdopen(os.memfd_create("command"), "w+b")
    file.write(content)
    file.seek(0)
    return file


def _processes() -> Iterator[tuple[int, int]]:
    """Each one's id and session."""
    for entry in os.scandir("/proc"):
        if entry.name.isdecimal():
            with suppress(OSError):
                yield int(entry.name), os.getsid(int(entry.name))


def _living(session_of: Mapping[int, int], sessions: set[int]) -> dict[int, str]:
    """The names of these sessions' processes, by id. A zombie can do nothing more."""
    names = {}
    for pid in (pid for pid, session in session_of.items() if session in sessions):
        name, _, status = _read(pid, "stat").partition(b"(")[2].rpartition(b") ")
        if status[:1] not in (b"", b"Z", b"X"):
            names[pid] = name.decode(errors="replace")
    return names


def _read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:  # noqa: PTH123 (a Path would double the cost)
            return file.readall()
    except OSError:
        return b""
