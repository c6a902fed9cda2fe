"""A real nginx on loopback, as a plain round-robin proxy with its defaults, in front of real `serve` processes."""

import subprocess
from contextlib import contextmanager, suppress

import httpx

from tests.support.tools import COMMAND, require
from tests.support.waiting import until

_CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
error_log error.log;
events {{ worker_connections 4096; }}
http {{
    log_format upstreams '$upstream_addr $status';
    access_log access.log upstreams;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    upstream ledger {{ {servers} }}
    server {{
        listen 127.0.0.1:{port};
        location / {{ proxy_pass http://ledger; proxy_set_header Host $http_host; }}
    }}
}}
"""


def serve_command(url, port, *options):
    return [*COMMAND, "serve", "--url", url, "--port", str(port), *map(str, options)]


def answers(port):
    with suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}/healthz", trust_env=False).is_success
    return False


@contextmanager
def nginx(folder, port, upstream_ports, upstream_options=""):
    """Yields its address. `folder` gets its logs."""
    folder.mkdir(parents=True, exist_ok=True)
    servers = " ".join(f"server 127.0.0.1:{upstream} {upstream_options};" for upstream in upstream_ports)
    (folder / "nginx.conf").write_text(_CONFIGURATION.format(servers=servers, port=port))
    program = require("nginx", "apt install nginx-light")
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "error.log"]) as process:
        try:
            until(lambda: (folder / "nginx.pid").exists() or process.poll() is not None)
            assert process.poll() is None, (folder / "error.log").read_text()
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()
