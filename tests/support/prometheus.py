"""A real Prometheus with the configuration in deploy/, and what it should say about a ledger."""

import json
import time
from collections import Counter

import httpx
import yaml

from rollback_ledger.cli.common import connect
from tests.support.ports import free_port
from tests.support.tools import ROOT, require
from tests.support.waiting import PATIENCE, until

DEPLOY = ROOT / "deploy"


def eventually(condition):
    """`until`, for a condition that is costly to check and waits on several processes."""
    return until(lambda: condition() or time.sleep(0.25), 3 * PATIENCE)


class Prometheus:
    def __init__(self, spawn, folder, ports, server_ports=()):
        """Scrapes these loopback ports in place of the compose services, and more often."""
        program = require("prometheus", "install Prometheus")
        config = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "2s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
        for job, its_ports in zip(config["scrape_configs"], (ports, server_ports), strict=True):
            del job["dns_sd_configs"]
            job["static_configs"] = [{"targets": [f"127.0.0.1:{port}" for port in its_ports]}]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        self._address = f"127.0.0.1:{free_port()}"
        spawn(
            program,
            f"--config.file={folder / 'prometheus.yml'}",
            f"--storage.tsdb.path={folder / 'tsdb'}",
            f"--web.listen-address={self._address}",
            "--log.level=warn",
        )
        self._http = httpx.Client(base_url=f"http://{self._address}", timeout=30)
        eventually(self._is_ready)
        eventually(lambda: self.query("sum(up)") == {(): len(ports) + len(server_ports)})

    def query(self, expression, *labels):
        """Values by the given labels."""
        answer = self._http.get("/api/v1/query", params={"query": expression}).json()
        assert answer["status"] == "success", answer
        return {
            tuple(series["metric"][label] for label in labels): float(series["value"][1])
            for series in answer["data"]["result"]
        }

    def numbers(self):
        """Through the recording rules, as the dashboard and the alerts see them."""
        wanted = {"steps:total": ["class"], "verdicts:total": ["action", "outcome"], "open_cases:current": ["reason"]}
        return [
            self.query(f"sum by ({', '.join(labels)}) (ledger:rollback_ledger_{name}) > 0", *labels)
            for name, labels in wanted.items()
        ]

    def _is_ready(self):
        try:
            return self._http.get("/-/ready").is_success
        except httpx.TransportError:
            return False


def numbers_in(url):
    """What `Prometheus.numbers` should be, counted from the runs' reports."""
    with connect(url) as client:
        steps = [step for row in client.log.queries.runs(limit=-1) for step in client.report(row.run_id).steps]
        cases = client.open_cases()
    return [
        Counter((step.reversibility,) for step in steps),
        Counter((step.action, fact.outcome) for step in steps for fact in step.evidence if fact.kind == "verdict"),
        Counter((case.reason,) for case in cases),
    ]


def dashboard_queries():
    dashboard = json.loads((DEPLOY / "grafana" / "dashboards" / "rollback-ledger.json").read_text())
    return [target["expr"].replace("$ledger", ".*") for panel in dashboard["panels"] for target in panel["targets"]]
