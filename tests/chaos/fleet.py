"""The processes under test, and what is done to them."""

import re
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path


class Member:
    """A role, filled by one process after another."""

    def __init__(self, role, command):
        self.role, self._command = role, command
        self._process = None
        self.stopped_until = self.last_words = None

    def keep_alive(self):
        """Returns the exit code of a process that had ended by itself, with an error."""
        if self.stopped_until is not None and time.monotonic() >= self.stopped_until:
            self._process.send_signal(signal.SIGCONT)
            self.stopped_until = None
        code = self._process.poll() if self._process else None
        if code:
            said = Path(f"{self.role}.log").read_text(errors="replace").splitlines()
            errors = (line for line in reversed(said) if re.match(r"[\w.]*(Error|Unavailable|Away)\b", line))
            self.last_words = next(errors, f"exit code {code}")[:200]
        if self._process is None or code:
            with Path(f"{self.role}.log").open("ab") as log:
                self._process = subprocess.Popen(self._command, stdout=log, stderr=log)
        return code

    @property
    def finished(self):
        return self._process is not None and self._process.poll() == 0

    def kill(self):
        if self._process is not None:
            self._process.kill()
            self._process.wait()
        self._process = self.stopped_until = None

    def freeze(self, seconds):
        self._process.send_signal(signal.SIGSTOP)
        self.stopped_until = time.monotonic() + seconds


class Fleet:
    def __init__(self, members, broker, random):
        self.members, self.tally = members, Counter()
        self._broker, self._random = broker, random

    def keep_alive(self):
        for member in self.members:
            if member.keep_alive():
                self.tally[f"{member.role} ended with an error, and was restarted: {member.last_words}"] += 1

    def strike(self):
        member = self._random.choice(self.members)
        if self._broker is not None and self._random.random() < 0.05:
            self._broker.stop(signal.SIGKILL)
            self._broker.start()
            self.tally["kill -9 and restart: broker"] += 1
        elif self._random.random() < 0.6:
            member.kill()
            self.tally[f"kill -9: {member.role}"] += 1
        else:
            member.freeze(self._random.uniform(0.5, 12))
            self.tally[f"SIGSTOP: {member.role}"] += 1

    def stop(self):
        for member in self.members:
            member.kill()
