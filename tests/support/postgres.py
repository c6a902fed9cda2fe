"""A real PostgreSQL server in a temporary folder, for the tests and the benchmark."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import psycopg

from tests.support.ports import free_port
from tests.support.tools import require
from tests.support.waiting import until

PASSWORD = "c0rrect-h0rse-battery"
"""Of every role."""


def initdb():
    """Debian keeps the server's programs off the path."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    program = "initdb" if shutil.which("initdb") or not debian else str(debian[-1])
    return Path(require(program, "install PostgreSQL 15 or later, as with `apt install postgresql`")).resolve()


class Server:
    """`admin` is a superuser. `owner` owns each database, and `clerk` has no rights until it is given some."""

    def __init__(self, port):
        self.port = port
        self._numbers = count(1)

    def dsn(self, database, role="owner", port=None):
        return f"postgresql://{role}:{PASSWORD}@127.0.0.1:{port or self.port}/{database}"

    def execute(self, database, statement, role="owner"):
        with psycopg.connect(self.dsn(database, role), autocommit=True) as connection:
            connection.execute(statement)

    def administer(self, statement):
        self.execute("postgres", statement, "admin")

    def new_database(self, template="template1"):
        name = f"shop_{next(self._numbers)}"
        self.administer(f"CREATE DATABASE {name} OWNER owner TEMPLATE {template}")
        return name

    def is_up(self):
        try:
            self.administer("SELECT")
        except psycopg.OperationalError:
            return False
        return True


@contextmanager
def running_server(*, fsync=False):
    programs = initdb().parent
    with tempfile.TemporaryDirectory(prefix="postgres-") as name:
        folder, who = Path(name), {}
        if os.geteuid() == 0:  # The server refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            who = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        options = {"cwd": folder, "env": {"PATH": os.environ["PATH"]}, "stdout": subprocess.DEVNULL, **who}
        setup = [
            "-D",
            "data",
            "-U",
            "admin",
            "--pwfile=password",
            "-A",
            "md5",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        ]
        subprocess.run([programs / "initdb", *setup], check=True, **options)
        server = Server(free_port())
        settings = ["listen_addresses=127.0.0.1", f"port={server.port}", "unix_socket_directories=", f"fsync={fsync}"]
        command = [programs / "postgres", "-D", "data", *(f"--{setting}" for setting in settings)]
        with (folder / "log").open("w") as log, subprocess.Popen(command, stderr=log, **options) as process:
            try:
                until(lambda: process.poll() is not None or server.is_up())
                assert process.poll() is None, (folder / "log").read_text()
                for role in ("owner", "clerk"):
                    server.administer(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
                yield server
            finally:
                process.send_signal(signal.SIGQUIT)
