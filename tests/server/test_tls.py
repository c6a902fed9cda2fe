import os
import re
import signal
import ssl
import subprocess

import httpx
import pytest
from cryptography.hazmat.primitives import serialization

from rollback_ledger.server.tls import PASSWORD_VARIABLE, load_tls
from rollback_schemas.errors import InvalidInput
from tests.support.certificates import issue
from tests.support.http import HttpRun, form_key, ok
from tests.support.tools import COMMAND, cli
from tests.support.waiting import PATIENCE


def write_certificate(folder, password=None):
    """Returns the paths of the certificate and of its key."""
    issue(folder)
    path = folder / "server.key"
    if password is not None:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
        lock = serialization.BestAvailableEncryption(password.encode())
        path.write_bytes(key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock))
    return folder / "server.pem", path


def test_the_command_serves_https_with_an_encrypted_key_and_stops_quietly(sqlite_url, spawn, tmp_path):
    certificate, key = write_certificate(tmp_path, password="pässword")
    agent, viewer = (
        cli("token", role, role, "--app", "a+b", "--app", "c", "--tokens", "tokens").stdout.strip()
        for role in ("agent", "viewer")
    )
    options = ["--url", sqlite_url, "--port", 0, "--tokens", "tokens", "--tls-cert", certificate, "--tls-key", key]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = spawn(*COMMAND, "serve", *options, env=os.environ | {PASSWORD_VARIABLE: "pässword"}, **pipes)
    address = re.search(r"https://127\.0\.0\.1:\d+", process.stdout.readline())[0]
    trust = {"verify": ssl.create_default_context(cafile="ca.pem"), "trust_env": False, "timeout": PATIENCE}
    with httpx.Client(base_url=f"{address}/api/v1", headers={"Authorization": f"Bearer {agent}"}, **trust) as client:
        run = HttpRun(client, "r", "a+b").step(args={"large": "x" * 200_000})
        assert "limited to a+b, c" in ok(run.publish("run.started", app="a"), 403)["detail"]
        form = {"token": viewer, "form_key": form_key(client.get(f"{address}/sign-in"))}
        assert "Secure" in client.post(f"{address}/sign-in", data=form).headers["set-cookie"]
        with pytest.raises(httpx.TransportError):
            client.get(address.replace("https", "http"))
        process.send_signal(signal.SIGTERM)
        assert (process.communicate(timeout=PATIENCE)[1], process.returncode) == ("", 0)


def test_a_bad_file_is_named(tmp_path):
    certificate, key = write_certificate(tmp_path)
    locked = write_certificate(tmp_path / "locked", "right")
    for arguments, problem in [
        ((None, key), "--tls-key needs --tls-cert"),
        ((tmp_path / "missing", key), "--tls-cert: cannot read .*missing: No such file"),
        ((certificate, tmp_path), "--tls-key: cannot read .*: Is a directory"),
        ((key, certificate), "server.key holds no certificate"),
        ((certificate,), "server.pem holds no private key"),
        ((locked[0], key), "server.key does not belong to the first certificate in .*locked/server.pem"),
        (locked, f"is encrypted. Set {PASSWORD_VARIABLE}"),
        ((*locked, "wrong"), "is not the password of the key"),
    ]:
        with pytest.raises(InvalidInput, match=problem):
            load_tls(*arguments)
    (both := tmp_path / "both.pem").write_bytes((key.read_bytes() + certificate.read_bytes()).replace(b"\n", b"\r\n"))
    assert load_tls(both) is not None
