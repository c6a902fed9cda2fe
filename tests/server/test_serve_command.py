import re
import signal
import subprocess

import httpx

from tests.support.http import HttpRun, ok
from tests.support.tools import COMMAND, cli
from tests.support.waiting import PATIENCE, until


def test_it_serves_with_a_new_token_and_resumes_after_a_kill(direct_url, spawn, tmp_path):
    tokens = tmp_path / "tokens"
    agent, viewer = (cli("token", role, role, "--tokens", tokens).stdout.strip() for role in ("agent", "viewer"))
    assert agent not in tokens.read_text()
    assert tokens.stat().st_mode & 0o077 == 0

    def start(secret):
        options = ["--url", direct_url, "--port", 0, "--tokens", tokens, "--allow-host", "Ledger.Example:443"]
        process = spawn(*COMMAND, "serve", *options, stdout=subprocess.PIPE, text=True)
        address = re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0]
        headers = {"Authorization": f"Bearer {secret}", "Host": "ledger.example"}
        return (
            process,
            address,
            httpx.Client(base_url=f"{address}/api/v1", headers=headers, timeout=PATIENCE, trust_env=False),
        )

    process, _, client = start(agent)
    with client:
        HttpRun(client, "r").step().fail()
    process.kill()
    process.wait()

    process, address, client = start(viewer)
    with client:
        assert client.get(f"{address}/healthz", headers={"Authorization": "", "Host": "any"}).status_code == 200
        until(lambda: client.get(f"{address}/readyz").is_success)
        assert [case["id"] for case in until(lambda: ok(client.get("/cases"))["items"])] == ["r:1"]
        until(lambda: re.search(r"^rollback_ledger_open_cases.* 1\.0$", client.get(f"{address}/metrics").text, re.M))
    process.send_signal(signal.SIGTERM)
    assert process.wait(PATIENCE) == 0


def test_it_refuses_to_face_other_machines_without_tokens(sqlite_url, tmp_path):
    for option in (["--host", "0.0.0.0"], ["--allow-host", "ledger.example"]):
        assert "needs tokens" in cli("serve", "--url", sqlite_url, "--port", 0, *option, expect=2).stderr
    assert not (tmp_path / "ledger.db").exists()


def test_a_busy_port_is_explained(server):
    port = server.address.rpartition(":")[2]
    assert "Choose another" in cli("serve", "--url", server.url, "--port", port, expect=1).stderr


def test_it_is_alive_but_not_ready_while_the_ledger_cannot_be_read(server):
    assert server.browser.get("/readyz").status_code == 200
    server.log.queries.database.close()
    assert server.browser.get("/healthz").status_code == 200
    assert server.browser.get("/readyz").status_code == 503
    assert server.viewer.get("/runs").status_code == 503
