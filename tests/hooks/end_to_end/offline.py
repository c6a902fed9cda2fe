"""Runs programs in a network namespace that has only loopback, with a home folder and environment of their own."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.tools import require
from tests.support.waiting import until


class Offline:
    def __init__(self, folder):
        unshare, self._nsenter = (require(name, "install util-linux") for name in ("unshare", "nsenter"))
        programs = [sys.executable, require("node", "install Node.js 20 or later"), require("git", "install git")]
        self.home = folder / "home"
        self.env = {
            "HOME": str(self.home),
            "TMPDIR": str(folder / "tmp"),
            "PATH": os.pathsep.join([*(str(Path(program).parent) for program in programs), os.defpath]),
            "LANG": "C.UTF-8",
        }
        self.home.mkdir()
        (folder / "tmp").mkdir()

        is_root = os.geteuid() == 0
        self._entering = ["--net"] if is_root else ["--net", "--user", "--preserve-credentials"]
        # `cat` holds the namespace until its input closes.
        hold = ["sh", "-c", '"$0" link set lo up && echo up && exec cat', require("ip", "install iproute2")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self._holder = subprocess.Popen([unshare, "-n" if is_root else "-rn", *hold], text=True, **pipes)
        if self._holder.stdout.readline() != "up\n":
            reason = f"no network namespace can be made here: {self._holder.communicate()[1]}"
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
        self._namespace = _namespace_of(self._holder.pid)
        assert self._namespace not in (None, _namespace_of(os.getpid()))
        self._started = []

    def start(self, *command, cwd):
        """Start a program in a process group of its own, with its output and errors in one pipe."""
        entering = [self._nsenter, f"--target={self._holder.pid}", *self._entering]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.Popen([*entering, *command], cwd=cwd, env=self.env, text=True, process_group=0, **pipes)
        self._started.append(process)
        return process

    def run(self, *command, cwd, expect=0):
        process = self.start(*command, cwd=cwd)
        output, _ = process.communicate()
        assert process.returncode == expect and "Traceback" not in output, output
        return output

    def kill_everything(self):
        """All that was started here, detached or not. Nothing else is in this namespace."""
        until(lambda: not self._kill_what_runs())

    def close(self):
        self.kill_everything()
        for process in (*self._started, self._holder):
            with process:
                process.kill()

    def _kill_what_runs(self):
        everyone = (int(path.name) for path in Path("/proc").glob("[0-9]*"))
        pids = [pid for pid in everyone if pid != self._holder.pid and _namespace_of(pid) == self._namespace]
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return pids


def _namespace_of(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/ns/net").readlink()
