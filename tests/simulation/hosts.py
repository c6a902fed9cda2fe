"""An app's process, with the real session, leases and worker, and simulated threads and locks under them."""

import logging
import threading
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from unittest.mock import patch
from zlib import crc32

from greenlet import getcurrent

from rollback_processors.core import outage
from rollback_processors.core.resource import priors
from rollback_processors.transports import local
from rollback_processors.workers import hosts
from rollback_processors.workers import worker as worker_module
from rollback_producers.authors import Author
from rollback_producers.errors import LedgerUnavailable
from rollback_producers.leases import Lease, Leases
from rollback_producers.pending import Pending
from rollback_producers.run import Run
from rollback_producers.session import Session
from rollback_producers.waiting import Blocking, Suspending
from rollback_schemas.events import Confirmation
from tests.simulation.app import Who, look_up, seen
from tests.simulation.scheduler import this_process, wait_virtually

LEASE = 6.0
_TICK_SECONDS = 0.5


@contextmanager
def simulated_runtime():
    """The worker reads the virtual clock, and sets of objects iterate in an order that the seed fixes."""
    with ExitStack() as stack:
        for module in (worker_module, hosts, local):
            stack.enter_context(patch.object(module, "monotonic", lambda: this_process().monotonic()))
        # A simulation has too few steps of one action to reach the real number.
        stack.enter_context(patch.object(outage, "_STEPS_THAT_MAKE_AN_OUTAGE", 2))
        stack.enter_context(patch.object(Pending, "wait", wait_virtually))
        stack.enter_context(patch.object(threading, "current_thread", partial(_thread, threading.current_thread)))
        stack.enter_context(patch.object(hosts.Running, "__hash__", _hash_by(lambda self: self.job.command.id)))
        stack.enter_context(patch.object(Lease, "__hash__", _hash_by(lambda self: self.owner)))
        stack.enter_context(patch.object(logging.getLogger("rollback_ledger"), "handle", _raise_errors))
        yield


def _thread(real_thread):
    return getcurrent() if hasattr(getcurrent(), "process") else real_thread()


def _raise_errors(record):
    """Warnings are the product's answer to faults. An error that it logs and survives is a bug."""
    if record.levelno >= logging.ERROR:
        raise AssertionError(record.getMessage())


def _hash_by(name):
    return lambda self: crc32(name(self).encode())


class Site:
    def __init__(self, site_id):
        self.id = site_id
        self._locked = set()

    async def lock_step(self, step_id, sleep):
        while step_id in self._locked:
            await sleep(_TICK_SECONDS)
        self._locked.add(step_id)
        return partial(self._locked.discard, step_id)


class _NeverSet:
    def wait(self, seconds):
        this_process().sleep(_TICK_SECONDS)
        return False

    def is_set(self):
        return False


class Host:
    def __init__(self, process, log, catalog, site):
        self.process, self.log = process, log
        self.author = author = Author("simulation", process, token=process.name)
        waits = Blocking(process, process), Suspending(process, process)
        leases = Leases(LEASE, author)
        self.session = Session(catalog.name, catalog.find, log, author, site, leases, *waits, priors.prior_from_record)
        worker = worker_module.Worker(catalog, log, author, site, process, lease=LEASE)
        worker.name, worker._stopped = process.name, _NeverSet()
        log.serve(worker)
        process.start(worker._supervise)
        process.start(self._renew_leases)

    def say(self, run_id, data):
        with suppress(LedgerUnavailable):
            self.log.append(self.author.event(run_id, data)).result()

    def resume(self, run_id):
        return Run(self.session, run_id, resumes=True)

    def poll_from_outside(self, world):
        """Stands for a poller in another language, which answers the probes of `probe=EXTERNAL`."""
        taken = set()

        def answer(command):
            try:
                reading = seen(world.read(Who(command.step_id, command.action), look_up(command)))
            except Exception:
                reading = "unknown"
            # The one that needs the result says nothing of that, as a poller from before the rule would not.
            needs_result = None if command.action == "open_ticket_polled" else False
            about = {"step": command.step, "command": command.id}
            self.say(command.run_id, Confirmation(**about, seen=reading, needs_result=needs_result))

        while True:
            self.process.sleep(2 * _TICK_SECONDS)
            queries = self.log.queries
            for run_id, number, command_id in queries.select(
                "SELECT run_id, number, id FROM commands WHERE kind = 'external' ORDER BY run_id, number"
            ):
                if command_id not in taken:
                    taken.add(command_id)
                    self.process.start(partial(answer, queries.open_command(run_id, number)))

    def _renew_leases(self):
        while True:
            self.process.sleep(LEASE / 8)
            self.session.leases.renew_due()
