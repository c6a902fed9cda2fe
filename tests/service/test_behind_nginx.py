"""Two real servers behind a real nginx, with no sticky sessions."""

import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from rollback_ledger import Ledger
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.http import secret_of, sign_in
from tests.support.nginx import answers, nginx, serve_command
from tests.support.ports import free_ports
from tests.support.systems import Roles
from tests.support.waiting import PATIENCE, until

TOKEN = secret_of("agents")


class Service:
    def __init__(self, stack, url, spawn, folder):
        self.url, self._spawn, self.folder = url, spawn, folder
        front, *self.ports = free_ports(3)
        self.servers = {}
        self.start(*self.ports)
        self.address = stack.enter_context(nginx(folder, front, self.ports, "fail_timeout=1s"))

    def start(self, *ports):
        for port in ports:
            self.servers[port] = self._spawn(*serve_command(self.url, port), stdout=subprocess.DEVNULL)
        until(lambda: all(map(answers, ports)))

    def stop(self, port, how):
        self.servers[port].send_signal(how)
        self.servers[port].wait(PATIENCE)

    def until_in_use(self, port):
        before = self.answered_by(port)
        until(lambda: self.answered_by(port) > before + 10)

    def answered_by(self, port):
        return (self.folder / "access.log").read_text().count(f":{port} 200")


@pytest.fixture
def service(direct_url, spawn, tmp_path, monkeypatch):
    tokens = f"agents:worker@helpdesk+roles:{TOKEN},dana:operator:{secret_of('dana')}"
    monkeypatch.setenv("ROLLBACK_LEDGER_TOKENS", tokens)
    with ExitStack() as stack:
        yield Service(stack, direct_url, spawn, tmp_path / "nginx")


def test_killing_either_server_under_load_loses_no_event_and_fails_no_live_run(service):
    app, stop = Helpdesk(settle=0), threading.Event()
    completed, failed = [], []

    def work(ledger):
        while not stop.is_set():
            with ledger.run() as run:
                app.assign_policy(f"kept-{run.id}")
            completed.append(run.id)
            with failing(ledger) as run:
                app.write_audit(run.id)
                app.assign_policy(f"undone-{run.id}")
            failed.append(run.id)
            assert outcome(ledger, run) == ["reversed", "reversed"]

    def go_on_for_a_while():
        goal = len(failed) + 12
        until(lambda: len(failed) >= goal or any(worker.done() for worker in workers))

    with Ledger(app.catalog, service.address, token=TOKEN, lease=15) as ledger, ThreadPoolExecutor(4) as pool:
        with ledger.run("outlives-both"):
            app.ship_laptop("1 Main St")
            workers = [pool.submit(work, ledger) for _ in range(4)]
            try:
                for port in service.ports:
                    service.until_in_use(port)
                    service.stop(port, signal.SIGKILL)
                    go_on_for_a_while()
                    service.start(port)
            finally:
                stop.set()
            assert [worker.result() for worker in workers] == [None] * 4
        assert {ledger.report(run_id).status for run_id in [*completed, "outlives-both"]} == {"completed"}
    assert app.policies == {f"kept-{run_id}" for run_id in completed}
    assert (app.lines, len(app.undone)) == ([], 2 * len(failed))


def test_steps_on_one_resource_take_turns_whichever_server_they_meet_even_a_frozen_one(service):
    roles = Roles()
    with Ledger(roles.catalog, service.address, token=TOKEN) as ledger:
        for role in ("editor", "admin", "owner"):
            with ledger.run(role):
                roles.set_role(role)
        assert min(map(service.answered_by, service.ports)) > 3
        for role in ("owner", "admin", "editor"):
            ledger.rollback(role)
            assert outcome(ledger, role) == ["reversed"]
        assert roles.restored == ["admin", "editor", "viewer"]
        if "kafka" in service.url:  # On SQLite it might freeze while it holds the file's lock.
            service.servers[service.ports[0]].send_signal(signal.SIGSTOP)
            with ledger.run("meanwhile"):
                roles.set_role("guest")
            assert (ledger.report("meanwhile").status, roles.role.value) == ("completed", "guest")


def test_a_restart_of_every_server_signs_nobody_out_and_ends_no_run(service, caplog):
    app = Helpdesk()
    options = {"base_url": service.address, "headers": {"Accept": "text/html"}, "trust_env": False, "timeout": PATIENCE}
    with httpx.Client(**options) as browser, Ledger(app.catalog, service.address, token=TOKEN, lease=120) as ledger:
        assert sign_in(browser, "dana").status_code == 303
        with ledger.run("live"):
            for port in service.ports:
                service.stop(port, signal.SIGTERM)
            until(lambda: "Cannot reach the server" in caplog.text)
            service.start(*service.ports)
            app.write_audit("after the restart")
        until(lambda: browser.get("/healthz").is_success)
        assert ["live" in browser.get("/runs").text for _ in range(2)] == [True, True]
        assert ledger.report("live").status == "completed"
    assert (caplog.text.count("Cannot reach the server"), caplog.text.count("answers again")) == (1, 1)
