"""The agent process, and the catalog that the workers load."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor

from rollback_ledger import Ledger, LedgerError, NotRolledBack
from tests.chaos.outside import ATTEMPTS, RemoteWorld, ask
from tests.simulation.app import App
from tests.simulation.history import NOT_UNDONE, UNDONE

LEASE = 5
_THREADS = 6
_SECONDS_FOR_A_REWIND = 5

app = App(RemoteWorld(), watch_for=0)
actions = app.catalog


def work(ledger):
    plan = None
    while run_id := ask("next_run"):
        if plan is None:
            names = random.choices(
                ["append_line", "write_file", "grant", "configure", "adjust", "assign", "ship"], k=random.randint(1, 4)
            )
            plan = [(name, f"{run_id}/{number}") for number, name in enumerate(names)]
        try:
            with ledger.run(run_id) as run:
                for name, key in plan:
                    app.actions[name](key, run_id)
                if random.random() < 0.2:
                    back_out_of_an_attempt(run)
                if random.random() < 0.8:
                    raise LookupError("the job was called off")
        except (LookupError, ConnectionError, LedgerError):
            if random.random() < 0.1:
                # An immediate retry, which must not race the rollback. A line is its own thing each time.
                plan = [(name, key) for name, key in plan if name != "append_line"]
                continue
        else:
            ask("completed", run_id)
        plan = None


def back_out_of_an_attempt(run):
    token = ATTEMPTS.set((1,))
    try:
        with run.attempt(timeout=_SECONDS_FOR_A_REWIND):
            try:
                for name in random.sample(["append_line", "write_file", "grant", "configure"], k=2):
                    app.actions[name](f"{run.id}/attempt/{name}", run.id)
                raise LookupError("the plan was given up")
            finally:
                part = ask("undo_attempt", run.id)
    except NotRolledBack:
        ask("told", part, NOT_UNDONE)
    except (LookupError, ConnectionError):
        ask("told", part, UNDONE)
    finally:
        ATTEMPTS.reset(token)


def main(url):
    with Ledger(actions, url, worker=False, lease=LEASE) as ledger, ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(work, [ledger] * _THREADS))


if __name__ == "__main__":
    main(sys.argv[1])
