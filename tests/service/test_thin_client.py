"""What a thin `Ledger` does beyond the contract that every transport keeps."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from rollback_ledger import Catalog, InvalidInput, Ledger, LedgerUnavailable
from rollback_ledger.server.tokens import Role, add_token
from rollback_ledger.server.tokens_file import TokensFile
from rollback_processors.transports.http.requester import Requester, TryAgain
from rollback_schemas.limits import MAX_EVENT_BYTES
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.http import secret_of
from tests.support.inside import queries_of
from tests.support.ports import free_port
from tests.support.served import served
from tests.support.tools import COMMAND, ROOT, cli
from tests.support.waiting import PATIENCE, until

TOKEN = secret_of("worker")


@pytest.fixture
def requests(monkeypatch):
    """Every request that is made. Set `lose` to have the server carry one out, and its answer go missing."""
    exchange = Requester.exchange

    class Requests(list):
        lose = staticmethod(lambda request: False)

    def noting(self, body, timeout):
        made.append(request := json.loads(body))
        reply = exchange(self, body, timeout)
        if made.lose(request):
            raise TryAgain("the answer was lost")
        return reply

    made = Requests()
    monkeypatch.setattr(Requester, "exchange", noting)
    return made


def test_it_imports_neither_kafka_nor_faust_and_keeps_no_copy(address, tmp_path):
    program = """
import sys
from rollback_ledger import Ledger
from tests.support.helpdesk import Helpdesk, failing, outcome
app = Helpdesk()
with Ledger(app.catalog) as ledger:
    with failing(ledger, "job"):
        app.provision()
    print(outcome(ledger, "job"), {"kafka", "aiokafka", "faust", "sqlite3", "fastapi"} & set(sys.modules))
"""
    home = tmp_path / "home"
    home.mkdir()
    settings = {"ROLLBACK_LEDGER_URL": address, "ROLLBACK_LEDGER_TOKEN": f"{TOKEN}\n", "XDG_STATE_HOME": str(home)}
    environment = os.environ | settings | {"PYTHONPATH": str(ROOT), "HOME": str(home)}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, cwd=home, text=True)
    assert printed == "['reversed', 'reversed', 'needs_human/irreversible'] set()\n"
    assert sorted(path.name for path in home.rglob("*") if path.is_file()) == ["id", "steps.lock"]


def test_with_the_first_answer_to_every_request_lost_nothing_is_done_twice(address, requests):
    app, seen = Helpdesk(), set()

    def lose_the_first(request):
        calls = {json.dumps(call | {"seconds": 0}) for part in request.values() for call in part}
        is_new = bool(calls - seen)
        seen.update(calls)
        return is_new

    requests.lose = lose_the_first
    with Ledger(app.catalog, address, token=TOKEN, lease=5) as ledger:
        with ledger.run("job") as run:
            app.provision()
            run.pause(600)
        with ledger.resume("job"):
            pass
        ledger.rollback("job")
        assert outcome(ledger, "job") == ["reversed", "reversed", "needs_human/irreversible"]
        kinds = Counter(change.event.type for change in queries_of(ledger).timeline("job"))
    assert (app.parcels, sorted(app.undone)) == (["1 Main St"], ["assign_policy", "write_audit"])
    assert [kinds[f"rollback.{kind}"] for kind in ("run.started", "step.started", "run.rollback-requested")] == [
        1,
        3,
        1,
    ]


async def test_concurrent_writes_share_requests(address, requests):
    catalog = Catalog("ours")

    @catalog.true_side_effect(next_steps=["Call."])
    async def notify() -> None: ...

    async def job():
        async with ledger.run():
            await notify()

    async with Ledger(catalog, address, token=TOKEN, worker=False, lease=3600) as ledger:
        await asyncio.gather(*(job() for _ in range(100)))
    writes = [request["events"] for request in requests if "events" in request]
    assert len({event["id"] for events in writes for event in events}) == 400
    assert len(writes) < 100


def test_commands_and_results_arrive_in_long_polls_that_began_before_them(address, requests):
    app = Helpdesk(settle=0)

    def waiting(name):
        return [each for request in requests for each in request.get("questions", ()) if each["ask"] == name]

    with Ledger(app.catalog, address, token=TOKEN) as ledger:
        with failing(ledger, "job"):
            app.assign_policy("LT-1")
            waiter = threading.Thread(target=ledger.wait, args=("job", PATIENCE))
            waiter.start()
            until(lambda: waiting("ReportOnceSettled") and waiting("NextCommands"))
        waiter.join()
        assert (app.policies, app.undone) == (set(), ["assign_policy"])
    assert min(waiting(name)[0]["seconds"] for name in ("ReportOnceSettled", "NextCommands")) > 10
    assert len(waiting("ReportOnceSettled")) <= 3


def test_the_rate_limit_slows_a_run_but_never_costs_it_its_lease(serve, requests):
    app = Helpdesk()
    with Ledger(app.catalog, serve(rate_limit=1), token=TOKEN, worker=False, lease=4) as ledger:
        with ledger.run("slow"):
            for number in range(3):
                app.write_audit(f"line {number}")
        kinds = [change.event.type for change in queries_of(ledger).timeline("slow")]
    sent = Counter(event["id"] for request in requests for event in request.get("events", ()))
    assert (kinds[-1], kinds.count("rollback.step.finished")) == ("rollback.run.completed", 3)
    assert max(sent.values()) > 1


def test_renewals_pass_while_everything_else_is_refused(serve, requests):
    app, address = Helpdesk(), serve(rate_limit=2)
    with Ledger(app.catalog, address, token=TOKEN, worker=False, lease=4) as ledger, ledger.run("live"):
        flood = json.dumps({"questions": [{"ask": "Hello"}] * 20}).encode()
        connections = Requester(ledger._location.server)

        def is_refused():
            try:
                return not connections.exchange(flood, PATIENCE)
            except TryAgain as refusal:
                return refusal.after > 5 or threading.Event().wait(refusal.after)

        until(is_refused)
        before = len(list(queries_of(ledger).timeline("live")))
        until(lambda: len(list(queries_of(ledger).timeline("live"))) >= before + 5)
        assert queries_of(ledger).status("live") == "running"


def test_a_revoked_token_stops_the_next_action_and_its_run_is_rolled_back(sqlite_url, tmp_path):
    app, file = Helpdesk(), tmp_path / "tokens.txt"
    kept = add_token(file, "workers", Role.WORKER)
    earlier, revoked = file.read_text(), add_token(file, "bot", Role.AGENT, ["helpdesk"])
    with served(sqlite_url, tokens=TokensFile(file)) as address, Ledger(app.catalog, address, token=kept) as worker:
        with (
            pytest.raises(LedgerUnavailable, match=r"was not run.* may be revoked"),
            Ledger(app.catalog, address, token=revoked, worker=False, lease=3) as agent,
            agent.run("job"),
        ):
            app.assign_policy("LT-1")
            file.write_text(earlier)
            until(lambda: is_refused(agent))
            app.ship_laptop("1 Main St")
        assert (outcome(worker, "job"), app.parcels) == (["reversed"], [])


def is_refused(ledger):
    try:
        return not ledger.report("job")
    except LedgerUnavailable:
        return True


def test_an_event_at_the_size_limit_still_has_room_for_the_tokens_name(address):
    catalog, restored = Catalog("ours"), []
    act = catalog.file_state(undo=lambda step: restored.append(len(step.args["text"])), name="act")(lambda text: None)
    sizes = range(MAX_EVENT_BYTES - 1_100, MAX_EVENT_BYTES - 500, 15)
    with Ledger(catalog, address, token=secret_of("ours-worker")) as ledger:
        with failing(ledger, "job"):
            for size in sizes:
                act("x" * size)
        assert set(outcome(ledger, "job")) == {"reversed"}
        at_the_site = {step.intent.kept_at is not None for step in queries_of(ledger).state("job").steps.values()}
    assert (restored[::-1], at_the_site) == (list(sizes), {False, True})


def test_an_outage_past_the_timeout_stops_the_action_and_the_run_goes_on_after_it(sqlite_url, monkeypatch):
    app, port = Helpdesk(), free_port()
    first = served(sqlite_url, port=port)
    with Ledger(app.catalog, first.__enter__(), lease=600) as ledger:
        run = ledger.run("job").__enter__()
        first.__exit__(None, None, None)
        with monkeypatch.context() as outage, pytest.raises(LedgerUnavailable, match=r"not run.*Gave up after 1 s"):
            outage.setattr(ledger._runtime.log, "_timeout", 1)
            app.ship_laptop("1 Main St")
        with served(sqlite_url, port=port):
            app.write_audit("later")
            run.__exit__(None, None, None)
            assert (ledger.report("job").status, app.parcels) == ("completed", [])


def test_what_needs_the_whole_log_says_so(address, monkeypatch):
    monkeypatch.setenv("ROLLBACK_LEDGER_TOKEN", secret_of("operator"))
    for command in (["export"], ["rebuild"], ["serve", "--port", "0"]):
        assert "needs the log itself" in cli(*command, "--url", address, expect=2).stderr
    with (
        pytest.raises(InvalidInput, match="scrape the server's /metrics"),
        Ledger(Catalog("ours"), address, token=TOKEN, metrics_port=0),
    ):
        pass
    assert "token operator" in cli("doctor", "--url", address).stdout


def test_people_read_and_act_through_the_server_under_their_tokens_name(address, monkeypatch):
    app = Helpdesk("ours")
    with Ledger(app.catalog, address, token=TOKEN) as ledger:
        with ledger.run("job"):
            app.provision()
        monkeypatch.setenv("ROLLBACK_LEDGER_URL", address)
        monkeypatch.setenv("ROLLBACK_LEDGER_TOKEN", secret_of("ours-operator"))
        assert "Reverse it" in cli("rollback", "job", "--dry-run").stdout
        assert "ours-operator asked for a rollback" in cli("rollback", "job", "--wait", expect=3).stdout
    assert "Leave --by out" in cli("cases", "claim", "job:3", "--by", "ana", expect=1).stderr
    assert "claimed by ours-operator" in cli("cases", "claim", "job:3").stdout
    assert "Intercept TRK-1" in cli("cases", "show", "job:3").stdout
    monkeypatch.setenv("ROLLBACK_LEDGER_TOKEN", secret_of("theirs-operator"))
    assert (cli("cases", "list").stdout, cli("runs").stdout) == ("No open cases.\n", "No runs.\n")
    assert "There is no run 'job'" in cli("show", "job", expect=1).stderr


def test_among_many_workers_each_command_is_claimed_once(address):
    app = Helpdesk(settle=0)
    workers = [Ledger(app.catalog, address, token=TOKEN).__enter__() for _ in range(12)]
    try:
        runs = [f"job-{number}" for number in range(12)]
        for run_id in runs:
            with failing(workers[0], run_id):
                app.write_audit(run_id)
            assert outcome(workers[0], run_id) == ["reversed"]
        changes = [change for run_id in runs for change in queries_of(workers[0]).timeline(run_id)]
    finally:
        for worker in workers:
            worker.__exit__()
    claims = [change for change in changes if change.event.type == "rollback.command.claimed"]
    # A slow claim is offered to one more worker at a time, never to all.
    assert (len(app.undone), len(claims) < 4 * len(runs)) == (12, True)


@pytest.mark.parametrize("role", ["worker", "poller"])
def test_a_worker_that_starts_before_its_server_says_so_and_waits(role, sqlite_url, spawn):
    port = free_port()
    command = [*COMMAND, role, "tests.kafka.fleet_app:actions", "--url", f"http://127.0.0.1:{port}"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    process = spawn(*command, env=os.environ | {"PYTHONPATH": str(ROOT)}, **pipes)
    assert "Connection refused. Trying again." in process.stdout.readline()
    with served(sqlite_url, port=port):
        assert "answers again" in process.stdout.readline()
        assert "is ready" in process.stdout.readline()
        process.terminate()
        assert (process.wait(PATIENCE), process.stdout.read()) == (0, "")


def test_a_long_poll_whose_token_is_revoked_meanwhile_gets_no_answer(sqlite_url, tmp_path, requests):
    app, file = Helpdesk(), tmp_path / "tokens.txt"
    kept = add_token(file, "agents", Role.AGENT)
    earlier, revoked = file.read_text(), add_token(file, "onlooker", Role.AGENT)
    with (
        served(sqlite_url, tokens=TokensFile(file)) as address,
        Ledger(app.catalog, address, token=kept, worker=False) as agent,
        Ledger(app.catalog, address, token=revoked, worker=False) as onlooker,
        ThreadPoolExecutor() as pool,
    ):
        with agent.run("job"):
            waiting = pool.submit(onlooker.wait, "job", PATIENCE)
            until(lambda: "ReportOnceSettled" in str(requests))
            file.write_text(earlier)
            until(lambda: is_refused(onlooker))
        with pytest.raises(LedgerUnavailable, match="may be revoked"):
            waiting.result()
