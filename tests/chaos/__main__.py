import argparse
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from rollback_ledger.reaching.locations import locate
from rollback_schemas.packing import unpack
from tests.chaos.agent import LEASE
from tests.chaos.fleet import Fleet, Member
from tests.chaos.outside import Outside
from tests.simulation.account import account_of
from tests.simulation.judge import Violation, judge
from tests.support.kafka import KafkaLedger, new_broker
from tests.support.nginx import nginx, serve_command
from tests.support.ports import free_ports
from tests.support.tools import COMMAND, ROOT

_SECONDS_BETWEEN_STRIKES = (1, 6)
_SECONDS_TO_SETTLE = 300
_QUIET_SECONDS = 5
_TOKEN = "the-chaos-runs-own-token"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos")
    parser.add_argument("--log", choices=["sqlite", "kafka"], required=True)
    parser.add_argument("--servers", type=int, default=0, help="put this many behind nginx, and use only those")
    parser.add_argument("--runs", type=int, default=5_000)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="for the faults; timing still varies")
    parser.add_argument("--minutes", type=float, default=30, help="stop starting runs after this long")
    options = parser.parse_args()

    folder = Path(tempfile.mkdtemp(prefix="rollback-ledger-chaos-"))
    os.chdir(folder)
    os.environ.update(PYTHONPATH=str(ROOT), XDG_STATE_HOME=str(folder), ROLLBACK_LEDGER_KAFKA_STATE_DIR=str(folder))
    began = time.monotonic()
    violations, tally = experiment(options, folder)
    for name, times in sorted(tally.items()):
        print(f"{times:>8,}  {name}")
    for violation in violations[:50]:
        print(f"VIOLATION, {violation.check}: {violation.detail}")
    name = f"{options.log}, {options.servers} servers, seed {options.seed}"
    print(f"{name}: {len(violations)} violations in {time.monotonic() - began:.0f} s")
    if violations:
        sys.exit(f"The ledger and the logs are kept in {folder}.")
    shutil.rmtree(folder)


def experiment(options, folder):
    with ExitStack() as stack:
        broker = kafka = None
        url = f"sqlite:///{folder}/ledger.db"
        if options.log == "kafka":
            broker = new_broker(folder / "broker")
            broker.start()
            stack.callback(broker.stop, signal.SIGKILL)
            kafka = KafkaLedger(broker.address).create_topics(partitions=4)
            url = kafka.url
        outside = Outside(options.runs, options.seed)
        stack.callback(outside.serve().shutdown)
        log = stack.enter_context(closing(locate(url).open()))
        everyone = [Member("processor", [*COMMAND, "processor", "--url", url]) for _ in range(2 if kafka else 0)]
        if options.servers:
            front, *ports = free_ports(1 + options.servers)
            everyone += [Member("server", serve_command(url, port)) for port in ports]
            url = stack.enter_context(nginx(folder / "nginx", front, ports, "fail_timeout=1s"))
            os.environ.update(ROLLBACK_LEDGER_TOKENS=f"app:worker@simulated:{_TOKEN}", ROLLBACK_LEDGER_TOKEN=_TOKEN)
        fleet = Fleet(everyone + app_members(url), broker, random.Random(options.seed))
        stack.callback(fleet.stop)

        storm(fleet, outside, time.monotonic() + options.minutes * 60)
        unstarted, outside.runs_left = outside.runs_left, 0
        outside.truth.calm_from = max([time.time(), *(_thaws_at(member) for member in fleet.members)])
        calm(fleet, log)
        fleet.stop()

        log.sync()
        account = account_of(log.queries, log.rebuild, written_times(log.queries))
        violations, limits = judge(outside.truth, account)
        if unstarted:
            violations.append(Violation("too slow", f"{unstarted} runs were never started"))
        if kafka is not None:
            violations += queue_faults(kafka, account)
        last_words = {said.step: said.word for said in account.said if " " not in said.word}
        return violations, Counter(
            {
                **fleet.tally,
                "runs in the ledger": len(account.runs),
                **Counter(f"attempts told: {part.told or 'nothing'}" for part in outside.truth.parts),
                **Counter(f"steps that ended {word}" for word in last_words.values()),
                **{f"within a stated limit: {limit}": times for limit, times in limits.items()},
            }
        )


def app_members(url):
    """On SQLite the workers and the poller are the processors too."""
    app = ["tests.chaos.agent:actions", "--url", url, "--lease", str(LEASE)]
    commands = {
        "agent": [sys.executable, "-m", "tests.chaos.agent", url],
        "worker": [*COMMAND, "worker", *app],
    }
    pairs = [Member(role, command) for role, command in commands.items() for _ in range(2)]
    return [*pairs, Member("poller", [*COMMAND, "poller", *app])]


def storm(fleet, outside, give_up_at):
    strike_at = time.monotonic() + max(_SECONDS_BETWEEN_STRIKES)
    while outside.runs_left and time.monotonic() < give_up_at:
        fleet.keep_alive()
        if time.monotonic() >= strike_at:
            fleet.strike()
            strike_at = time.monotonic() + random.uniform(*_SECONDS_BETWEEN_STRIKES)
        if random.random() < 0.1:
            outside.edit()
        time.sleep(0.1)


def calm(fleet, log):
    """Wait until the ledger has been settled for a while. What is still open after that is the judge's to report."""
    unsettled = "SELECT 1 FROM runs WHERE status IN ('running', 'rolling_back') LIMIT 1"
    give_up_at = time.monotonic() + _SECONDS_TO_SETTLE
    busy_at = time.monotonic()
    while time.monotonic() < min(give_up_at, busy_at + _QUIET_SECONDS):
        fleet.keep_alive()
        log.sync()
        agents_done = all(member.finished for member in fleet.members if member.role == "agent")
        frozen = any(member.stopped_until for member in fleet.members)
        if (
            frozen
            or not agents_done
            or log.queries.select(unsettled)
            or log.queries.cases_awaiting_workers("simulated")
        ):
            busy_at = time.monotonic()
        time.sleep(0.2)


def _thaws_at(member):
    return 0 if member.stopped_until is None else time.time() + member.stopped_until - time.monotonic() + 1


def written_times(queries):
    """Arrival times are on a scale of their own, so go by the authors, who share this machine's clock."""
    times, latest = {}, {}
    for position, run_id, _, body in queries.events():
        times[position] = latest[run_id] = max(unpack(run_id, body).time.timestamp(), latest.get(run_id, 0) + 1e-6)
    return times


def queue_faults(kafka, account):
    """The newest message under each key must agree with the ledger."""
    cases = [message["data"]["case"] for message in kafka.messages(kafka.topics.human_compensation)]
    newest = {case["id"]: case for case in sorted(cases, key=lambda case: case["revision"])}
    queued = {case_id for case_id, case in newest.items() if case["status"] != "closed"}
    return [Violation("compensation topic", f"it disagrees on {case}") for case in queued ^ set(account.open_cases)]


if __name__ == "__main__":
    main()
