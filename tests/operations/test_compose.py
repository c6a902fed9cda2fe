"""No container is started here. The file is checked, and our services' commands are run as processes."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import closing

import httpx
import pytest
import yaml

from rollback_ledger.server.tokens import digest_of, load_tokens
from rollback_schemas.exchange import MAX_REQUEST_BYTES, PATH
from tests.support.http import escaped
from tests.support.metrics import scrape
from tests.support.ports import free_port
from tests.support.prometheus import DEPLOY, Prometheus, eventually, numbers_in
from tests.support.shipped_proxy import CONFIG, is_listening, shipped_proxy
from tests.support.tools import COMMAND, ROOT, require
from tests.support.waiting import PATIENCE, until

SERVERS = ("server-1", "server-2")
CHECKED = ("simulators", "processor", *SERVERS)
THIN = ("worker", "poller", "demo")
METRICS_PORT, SERVER_PORT = 9464, 8000


def services():
    """As Compose itself reads them."""
    docker = shutil.which("docker")
    if docker and subprocess.run([docker, "compose", "version"], capture_output=True).returncode == 0:
        compose = [docker, "compose"]
    else:
        compose = [require("docker-compose", "install Docker Compose; no engine is needed")]
    variables = re.findall(r"\$\{(\w+)", (ROOT / "docker-compose.yml").read_text())
    defaults = os.environ | dict.fromkeys(variables, "")  # Whatever the contributor's .env holds.
    config = subprocess.check_output([*compose, "--profile", "demo", "config"], cwd=ROOT, env=defaults)
    return yaml.safe_load(config)["services"]


class Stack:
    """Swaps what only a container has (its addresses, ports and folders) for loopback and a temporary folder."""

    def __init__(self, url, folder, spawn):
        self.services, self._spawn = services(), spawn
        self.ports = {name: free_port() for name in (*CHECKED, "nginx", "second processor")}
        self._swaps = {
            "kafka://kafka:19092": url,
            "/var/lib/rollback-ledger": str(folder),
            "0.0.0.0": "127.0.0.1",
            "simulators:": "127.0.0.1:",
            "8500": self.ports["simulators"],
            f"nginx:{SERVER_PORT}": f"127.0.0.1:{self.ports['nginx']}",
        }

    def start(self, name):
        service = self.services[name.split()[-1]]
        words = shlex.split(command) if isinstance(command := service["command"], str) else command
        environment = {key: self._local(name, value) for key, value in service.get("environment", {}).items()}
        return self._spawn(*COMMAND, *(self._local(name, word) for word in words), env=os.environ | environment)

    def is_healthy(self, name):
        form, python, *words = self.services[name]["healthcheck"]["test"]
        assert (form, python) == ("CMD", "python")
        check = [sys.executable, *(self._local(name, word) for word in words)]
        return is_listening(self.ports[name]) and subprocess.run(check).returncode == 0

    def _local(self, name, text):
        swaps = self._swaps | dict.fromkeys([str(METRICS_PORT), str(SERVER_PORT)], self.ports.get(name))
        return re.sub("|".join(map(re.escape, swaps)), lambda found: str(swaps[found[0]]), text)


def test_ports_are_on_loopback_and_lasting_services_are_watched():
    found = services()
    published = [port for service in found.values() for port in service.get("ports", [])]
    assert [port["host_ip"] if isinstance(port, dict) else port.split(":")[0] for port in published] == [
        "127.0.0.1"
    ] * 4
    for name in found.keys() - {"topics", "demo"}:
        assert found[name]["restart"] == "unless-stopped", name
        assert name in THIN or found[name]["healthcheck"]["test"], name

    jobs = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yml").read_text())["scrape_configs"]
    scraped = {lookup["port"]: set(lookup["names"]) for job in jobs for lookup in job["dns_sd_configs"]}
    assert scraped == {
        port: {name for name in found if str(port) in str(found[name].get("command"))}
        for port in (METRICS_PORT, SERVER_PORT)
    }
    assert set(re.findall(rf"server (\S+):{SERVER_PORT}", CONFIG.read_text())) == scraped[SERVER_PORT]


def test_the_apps_processes_have_only_the_proxy_and_a_token_for_their_app():
    found = services()
    tokens = load_tokens(listed=found["server-1"]["environment"]["ROLLBACK_LEDGER_TOKENS"])
    rights = {token.digest: (token.role, token.apps) for token in tokens}
    for name, role in zip(THIN, ("worker", "poller", "agent"), strict=True):
        assert rights[digest_of(found[name]["environment"]["ROLLBACK_LEDGER_TOKEN"])] == (role, {"helpdesk"})
        assert "kafka" not in str(found[name]["environment"]).lower() and "copies" not in str(found[name]["volumes"])


def test_the_build_context_holds_every_package_and_no_local_file():
    patterns = (ROOT / ".dockerignore").read_text().splitlines()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = [*project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"], project["project"]["readme"]]
    assert "*" in patterns and {f"!{path}" for path in needed} <= set(patterns)


@pytest.fixture
def stack(kafka, spawn, tmp_path):
    stack = Stack(kafka.url, tmp_path, spawn)
    with shipped_proxy(tmp_path, *(stack.ports[name] for name in ("nginx", *SERVERS))):
        yield stack


def check_the_proxy(port):
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE) as http:
        assert http.get("/api/v1/cases").status_code == 401
        http.headers["authorization"] = "Bearer only-for-this-machine"
        assert http.get("/api/v1/cases", headers={"host": f"nginx:{SERVER_PORT}"}).json()["items"]
        assert http.get("/api/v1/cases", headers={"host": "another-name"}).status_code == 421
        assert "'a/b'" in http.get(f"/api/v1/runs/{escaped('a/b')}").json()["detail"]
        largest = b"{}".ljust(MAX_REQUEST_BYTES)
        assert http.post(PATH, content=largest, headers={"origin": f"http://127.0.0.1:{port}"}).is_success


@pytest.mark.timeout(600)
def test_the_services_roll_the_demo_back_and_prometheus_agrees_across_a_rebalance(stack, kafka, spawn, tmp_path):
    assert stack.start("topics").wait(PATIENCE) == 0
    processes = {name: stack.start(name) for name in CHECKED}
    for name in CHECKED:
        eventually(lambda name=name: stack.is_healthy(name))
    processes |= {name: stack.start(name) for name in ("worker", "poller")}
    assert stack.start("demo").wait(4 * PATIENCE) == 0

    expected = numbers_in(kafka.url)
    assert {outcome for _, outcome in expected[1]} >= {"reversed", "needs_human"}
    check_the_proxy(stack.ports["nginx"])

    def partitions_of(name):
        return {sample.labels["partition"] for sample in scrape(stack.ports[name]).having("steps_total")}

    eventually(lambda: len(partitions_of("processor")) == 6)
    processes["second processor"] = stack.start("second processor")
    processors, servers = (
        [stack.ports[name] for name in pair] for pair in (("processor", "second processor"), SERVERS)
    )
    prometheus = Prometheus(spawn, tmp_path, processors, servers)
    eventually(lambda: len(first := partitions_of("processor")) == 3 == len(partitions_of("second processor") - first))
    by_scope = "sum by (scope) (rollback_ledger_steps_total)"
    steps = expected[0].total()
    eventually(lambda: prometheus.query(by_scope, "scope") == {("ledger",): 2 * steps, ("partition",): steps})
    eventually(lambda: prometheus.numbers() == expected)

    processes.pop("server-1").kill()
    check_the_proxy(stack.ports["nginx"])
    for name in ("processor", "worker", "poller", "server-2"):
        processes[name].terminate()
    eventually(lambda: prometheus.query(by_scope, "scope") == {("partition",): steps})
    eventually(lambda: len(partitions_of("second processor")) == 6 and prometheus.numbers() == expected)
    eventually(lambda: prometheus.query("sum(ledger:rollback_ledger_dead_letters:total)") == {(): 0})
    highest_increase = "max(max_over_time(ledger:rollback_ledger_verdicts:increase1h[10m]))"
    assert until(lambda: prometheus.query(highest_increase)) == {(): 0}

    with closing(kafka.cluster.producer()) as producer:
        producer.send(kafka.topics.events, key=b"run", value=b"not json").get(PATIENCE)
    eventually(lambda: ("RollbackLedgerDeadLetters",) in prometheus.query('ALERTS{alertstate="firing"}', "alertname"))
    assert prometheus.query("sum(ledger:rollback_ledger_dead_letters:total)") == {(): 1}

    for name in ("second processor", "simulators"):
        processes[name].terminate()
    assert {name: process.wait(PATIENCE) for name, process in processes.items()} == dict.fromkeys(processes, 0)
