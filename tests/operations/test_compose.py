"""No container is started here. The file is checked, and our services' commands are run as processes."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tomllib
from contextlib import closing, suppress

import httpx
import pytest
import yaml

from tests.support.metrics import free_port, scrape
from tests.support.prometheus import DEPLOY, Prometheus, eventually, numbers_in
from tests.support.tools import COMMAND, ROOT, require
from tests.support.waiting import PATIENCE, until

LASTING = ("simulators", "processor", "worker", "poller", "server")
METRICS_PORT = 9464


def services():
    """As Compose itself reads them."""
    docker = shutil.which("docker")
    if docker and subprocess.run([docker, "compose", "version"], capture_output=True).returncode == 0:
        compose = [docker, "compose"]
    else:
        compose = [require("docker-compose", "install Docker Compose; no engine is needed")]
    defaults = os.environ | {"ROLLBACK_LEDGER_TOKENS": ""}  # Whatever the contributor's .env holds.
    config = subprocess.check_output([*compose, "--profile", "demo", "config"], cwd=ROOT, env=defaults)
    return yaml.safe_load(config)["services"]


class Stack:
    """Swaps what only a container has (its addresses, ports and folders) for loopback and a temporary folder."""

    def __init__(self, url, folder, spawn):
        self.services, self._spawn = services(), spawn
        self.ports = {name: free_port() for name in (*LASTING, "second processor")}
        self._swaps = {
            "kafka://kafka:19092": url,
            "/var/lib/rollback-ledger": str(folder),
            "0.0.0.0": "127.0.0.1",
            "simulators:": "127.0.0.1:",
            "8500": self.ports["simulators"],
            "8000": self.ports["server"],
        }

    def start(self, name):
        service = self.services[name.split()[-1]]
        words = shlex.split(command) if isinstance(command := service["command"], str) else command
        environment = {key: self._local(name, value) for key, value in service["environment"].items()}
        return self._spawn(*COMMAND, *(self._local(name, word) for word in words), env=os.environ | environment)

    def is_healthy(self, name):
        form, python, *words = self.services[name]["healthcheck"]["test"]
        assert (form, python) == ("CMD", "python")
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", self.ports[name])):
            return subprocess.run([sys.executable, *(self._local(name, word) for word in words)]).returncode == 0
        return False

    def _local(self, name, text):
        swaps = self._swaps | {str(METRICS_PORT): self.ports.get(name)}
        return re.sub("|".join(map(re.escape, swaps)), lambda found: str(swaps[found[0]]), text)


def test_ports_are_on_loopback_and_lasting_services_are_watched():
    found = services()
    published = [port for service in found.values() for port in service.get("ports", [])]
    assert [port["host_ip"] if isinstance(port, dict) else port.split(":")[0] for port in published] == [
        "127.0.0.1"
    ] * 4
    for name in found.keys() - {"topics", "demo"}:
        assert found[name]["restart"] == "unless-stopped" and found[name]["healthcheck"]["test"], name

    [job] = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yml").read_text())["scrape_configs"]
    [lookup] = job["dns_sd_configs"]
    assert lookup["port"] == METRICS_PORT
    assert set(lookup["names"]) == {name for name in found if str(METRICS_PORT) in str(found[name].get("command"))}


def test_the_build_context_holds_every_package_and_no_local_file():
    patterns = (ROOT / ".dockerignore").read_text().splitlines()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = [*project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"], project["project"]["readme"]]
    assert "*" in patterns and {f"!{path}" for path in needed} <= set(patterns)


@pytest.mark.timeout(600)
def test_the_services_roll_the_demo_back_and_prometheus_agrees_across_a_rebalance(kafka, spawn, tmp_path):
    stack = Stack(kafka.url, tmp_path, spawn)
    assert stack.start("topics").wait(PATIENCE) == 0
    processes = {name: stack.start(name) for name in LASTING}
    for name in LASTING:
        eventually(lambda name=name: stack.is_healthy(name))
    assert stack.start("demo").wait(4 * PATIENCE) == 0

    expected = numbers_in(kafka.url)
    assert {outcome for _, outcome in expected[1]} >= {"reversed", "needs_human"}
    assert kafka.records(kafka.topics.confirmations), "the poller answered no probe"
    secret = stack.services["server"]["environment"]["ROLLBACK_LEDGER_TOKENS"].split(":")[-1]
    cases = f"http://127.0.0.1:{stack.ports['server']}/api/v1/cases"
    assert httpx.get(cases, timeout=PATIENCE).status_code == 401
    assert httpx.get(cases, headers={"authorization": f"Bearer {secret}"}, timeout=PATIENCE).is_success

    def partitions_of(name):
        return {sample.labels["partition"] for sample in scrape(stack.ports[name]).having("steps_total")}

    eventually(lambda: len(partitions_of("processor")) == 6)
    processes["second processor"] = stack.start("second processor")
    prometheus = Prometheus(
        spawn, tmp_path, [stack.ports[name] for name in ("processor", "second processor", "worker")]
    )
    eventually(lambda: len(first := partitions_of("processor")) == 3 == len(partitions_of("second processor") - first))
    by_scope = "sum by (scope) (rollback_ledger_steps_total)"
    eventually(
        lambda: prometheus.query(by_scope, "scope") == dict.fromkeys([("ledger",), ("partition",)], expected[0].total())
    )
    eventually(lambda: prometheus.numbers() == expected)

    for name in ("processor", "worker"):
        processes[name].terminate()
    eventually(lambda: prometheus.query(by_scope, "scope") == {("partition",): expected[0].total()})
    eventually(lambda: len(partitions_of("second processor")) == 6 and prometheus.numbers() == expected)
    eventually(lambda: prometheus.query("sum(ledger:rollback_ledger_dead_letters:total)") == {(): 0})
    highest_increase = "max(max_over_time(ledger:rollback_ledger_verdicts:increase1h[10m]))"
    assert until(lambda: prometheus.query(highest_increase)) == {(): 0}

    with closing(kafka.cluster.producer()) as producer:
        producer.send(kafka.topics.events, key=b"run", value=b"not json").get(PATIENCE)
    eventually(lambda: ("RollbackLedgerDeadLetters",) in prometheus.query('ALERTS{alertstate="firing"}', "alertname"))
    assert prometheus.query("sum(ledger:rollback_ledger_dead_letters:total)") == {(): 1}

    for name in ("second processor", "poller", "server", "simulators"):
        processes[name].terminate()
    assert {name: process.wait(PATIENCE) for name, process in processes.items()} == dict.fromkeys(processes, 0)
