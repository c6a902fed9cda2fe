"""A real nginx with the configuration in deploy/, on loopback ports."""

import socket
import subprocess
from contextlib import contextmanager, suppress

from tests.support.tools import ROOT, require
from tests.support.waiting import PATIENCE, until

CONFIG = ROOT / "deploy" / "nginx" / "rollback-ledger.conf"


@contextmanager
def shipped_proxy(folder, port, first_server, second_server):
    """Takes three ports, and yields the proxy's address."""
    config = CONFIG.read_text()
    for shipped, local in {
        "listen 8000": f"listen 127.0.0.1:{port}",
        "server-1:8000": f"127.0.0.1:{first_server}",
        "server-2:8000": f"127.0.0.1:{second_server}",
    }.items():
        assert shipped in config
        config = config.replace(shipped, local)
    folder = folder / "nginx"
    folder.mkdir()
    paths = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {paths}\n{config} }}"
    )
    nginx = require("nginx", "apt install nginx-light")
    process = subprocess.Popen([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
    try:
        until(lambda: process.poll() is not None or is_listening(port))
        assert process.poll() is None, "nginx refused the configuration"
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait(PATIENCE)


def is_listening(port):
    with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False
