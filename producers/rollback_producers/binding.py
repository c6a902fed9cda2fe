"""Carries the place where a function was bound to the thread where it runs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from rollback_producers.attempts import ATTEMPTS, MAY_BELONG_TO
from rollback_producers.contexts import holding
from rollback_producers.parts import Parts
from rollback_producers.step import CONVERSATION, ENCLOSING_STEPS


class Binding:
    def __init__(self, parts: Parts, within_span: Callable[[], AbstractContextManager[None]]) -> None:
        self._parts = parts
        self._within_span = within_span
        self._enclosing = ENCLOSING_STEPS.get()
        self._attempts = ATTEMPTS.get()
        self._conversation = CONVERSATION.get()
        self._thread = threading.current_thread()
        self._last_attempt = parts.last_attempt

    @contextmanager
    def restored(self, *, is_in_its_run: bool) -> Iterator[None]:
        """Where the function is called within its run, that place counts, and not where it was bound."""
        with ExitStack() as stack:
            stack.enter_context(holding(ENCLOSING_STEPS, ENCLOSING_STEPS.get() or self._enclosing))
            stack.enter_context(holding(CONVERSATION, CONVERSATION.get() or self._conversation))
            if not is_in_its_run:
                stack.enter_context(self._within_span())
            if not (is_in_its_run or self._parts.here()):
                stack.enter_context(holding(ATTEMPTS, self._attempts))
                later = (one for one in self._parts.open_within_here() if one.number > self._last_attempt)
                stack.enter_context(holding(MAY_BELONG_TO, tuple(one for one in later if one.thread is self._thread)))
            yield
