"""`make bench-crowds`: rollbacks that go side by side, queue on one resource, or wait out an outage."""

from collections import Counter
from collections.abc import Callable
from time import monotonic

from benchmarks import servers
from rollback_ledger import Catalog, Ledger, RetryAfter, Seen, Step

OUTAGE_SECONDS = 45


class Access:
    """A simulated vendor, which refuses reverse calls until `down_until`."""

    def __init__(self, name: str, refusal: Callable[[], Exception] = ConnectionError, **options: object) -> None:
        self.catalog, self.granted, self.refused, self.down_until = Catalog(name), set[int](), 0, 0.0

        async def revoke(step: Step) -> None:
            if monotonic() < self.down_until:
                self.refused += 1
                raise refusal()
            self.granted.discard(step.args["user"])

        async def probe(step: Step) -> Seen:
            return Seen.APPLIED if step.args["user"] in self.granted else Seen.REVERSED

        @self.catalog.stateful_external(name=name, reverse=revoke, probe=probe, **options)
        def grant(user: int) -> None:
            self.granted.add(user)

        self.grant = grant


def roll_back(ledger: Ledger, run_ids: list[str]) -> tuple[float, dict[str, int]]:
    began = monotonic()
    for run_id in run_ids:
        ledger.rollback(run_id)
    statuses = Counter(str(ledger.wait(run_id, 600).status) for run_id in run_ids)
    return monotonic() - began, dict(statuses)


def independent_steps(url: str, steps: int = 20, settle: float = 2) -> str:
    access = Access(f"independent-{steps}", independent=True, settle=settle)
    with Ledger(access.catalog, url) as ledger:
        with ledger.run() as run:
            for user in range(steps):
                access.grant(user)
        seconds, statuses = roll_back(ledger, [run.id])
    return f"{steps} independent steps: {seconds / settle:.2f}x settle, {statuses}, {len(access.granted)} left"


def queue_on_one_resource(url: str, runs: int = 100) -> str:
    catalog, quota = Catalog("queue"), {"value": 0}

    @catalog.stateful_external(
        snapshot=lambda step: quota["value"],
        restore=lambda step: quota.update(value=step.before),
        resource=lambda: "quota",
        settle=0,
    )
    def set_quota(value: int) -> None:
        quota["value"] = value

    with Ledger(catalog, url) as ledger:
        for number in range(runs):
            with ledger.run(f"queue-{number}"):
                set_quota(number + 1)
        seconds, statuses = roll_back(ledger, [f"queue-{number}" for number in reversed(range(runs))])
    return f"{runs} runs on one resource: {seconds:.1f} s, {statuses}, value {quota['value']} from 0"


def outage(url: str, name: str, refusal: Callable[[], Exception], runs: int = 500) -> str:
    access = Access(name, refusal)
    with Ledger(access.catalog, url) as ledger:
        for user in range(runs):
            with ledger.run(f"{name}-{user}"):
                access.grant(user)
        access.down_until = monotonic() + OUTAGE_SECONDS
        seconds, statuses = roll_back(ledger, [f"{name}-{user}" for user in range(runs)])
    return (
        f"{runs} rollbacks in a {OUTAGE_SECONDS} s outage ({name}): {seconds:.0f} s, {statuses}, "
        f"{access.refused} refused calls, {len(access.granted)} left"
    )


def measure(log: str, url: str) -> None:
    independent_steps(url, steps=1, settle=0.1)  # By its end, the processor has started.
    print(log, independent_steps(url), flush=True)
    print(log, queue_on_one_resource(url), flush=True)
    print(log, outage(url, "429", lambda: RetryAfter(2)), flush=True)
    print(log, outage(url, "503", lambda: ConnectionError("503")), flush=True)


if __name__ == "__main__":
    servers.on_both_logs(measure)
