import subprocess

import pytest

from tests.support.metrics import scrape
from tests.support.ports import free_port
from tests.support.prometheus import DEPLOY, Prometheus, dashboard_queries, eventually, numbers_in
from tests.support.queue import STUCK, open_desk
from tests.support.scenes import outage
from tests.support.tools import COMMAND, cli, require


@pytest.mark.parametrize("check", ["check config prometheus.yml", "test rules rules_test.yml"])
def test_promtool_passes_the_configuration_and_the_rules(check):
    subprocess.run([require("promtool", "install Prometheus"), *check.split()], cwd=DEPLOY / "prometheus", check=True)


@pytest.mark.timeout(400)
def test_prometheus_agrees_with_the_demos_ledger_and_feeds_every_panel(sqlite_url, spawn, tmp_path):
    cli("demo", "--url", sqlite_url, "--runs", 3, "--seed", 2, "--json")
    with open_desk(sqlite_url, **STUCK, respond_within=0.1) as desk:
        for name in "abc":  # Overdue cases and a suspect tag, which the demo alone does not leave.
            desk.stuck(name)
    server, poller = free_port(), free_port()
    spawn(*COMMAND, "serve", "--url", sqlite_url, "--port", server)
    spawn(*COMMAND, "poller", "rollback_ledger.demo.app:actions", "--url", sqlite_url, "--metrics-port", poller)
    prometheus = Prometheus(spawn, tmp_path, [server, poller])
    eventually(lambda: prometheus.query("sum(rollback_ledger_caught_up)") == {(): 2})

    expected = numbers_in(sqlite_url)
    assert all(expected)
    eventually(lambda: prometheus.numbers() == expected)
    eventually(lambda: prometheus.query("sum(ledger:rollback_ledger_verdicts:increase1h)") == {(): 0})
    for port in (server, poller):
        subprocess.run(["promtool", "check", "metrics"], input=scrape(port).text, text=True, check=True)

    # Some panels show only what happens while Prometheus is watching.
    with open_desk(sqlite_url, **STUCK) as desk:
        desk.person("ana").resolve(desk.stuck("d"), "Removed it in the portal")
    expected = numbers_in(sqlite_url)
    eventually(lambda: prometheus.numbers() == expected)
    with outage(sqlite_url):
        for query in dashboard_queries():
            eventually(lambda query=query: prometheus.query(query))
    eventually(lambda: ("RollbackLedgerCaseOverdue",) in prometheus.query('ALERTS{alertstate="firing"}', "alertname"))
