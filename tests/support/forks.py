"""Forks at the worst moment."""

import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.waiting import PATIENCE


def succeeds_in_a_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(PATIENCE)
    ended_well = child.exitcode == 0
    child.kill()
    child.join()
    return ended_well


class Stall:
    """Call it from code under test. It holds up this process's threads, and never a child's."""

    def __init__(self):
        self._pid, self._reached, self._over = os.getpid(), threading.Event(), threading.Event()

    def __call__(self):
        if os.getpid() == self._pid:
            self._reached.set()
            self._over.wait()

    def spares_a_child(self, work):
        """Whether `work` succeeds in a child that is forked while a thread's `work` is held up."""
        with ThreadPoolExecutor(1) as thread:
            thread.submit(work)
            try:
                assert self._reached.wait(PATIENCE)
                return succeeds_in_a_child(work)
            finally:
                self._over.set()
