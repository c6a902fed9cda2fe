"""Gets a step's events into the log, whatever their size, and even if the log is down when the step ends."""

import logging
from contextlib import suppress

from rollback_producers.errors import LedgerUnavailable, RunLost
from rollback_producers.large_values import LargeValues
from rollback_producers.late_start import LateStart
from rollback_producers.leases import Lease
from rollback_producers.pending import Pending
from rollback_producers.ports import Receipt
from rollback_producers.step import StepSource
from rollback_producers.waiting import Waits
from rollback_schemas.envelope import Event
from rollback_schemas.errors import InvalidInput, LedgerError, LimitExceeded
from rollback_schemas.events import Intent, StepFinished
from rollback_schemas.vocabulary import Method

logger = logging.getLogger("rollback_ledger")


class StepWriter:
    def __init__(self, lease: Lease, late_start: LateStart | None = None) -> None:
        self.lease = lease
        self.traceparent: str | None = None
        """Of the step's span, once it has one."""
        self._late_start = late_start

    async def announce(self, intent: Intent, source: StepSource, waits: Waits) -> None:
        """Return only if the intent has counted."""
        try:
            if self._late_start is not None:
                await self._late_start.ensure(waits)
            _, sending = await self._send(intent, source, waits)
            receipt = await waits.result(sending)
        except (InvalidInput, LedgerUnavailable) as error:
            raise type(error)(f"{intent.action} was not run, because it could not be recorded. {error}") from None
        if receipt.refusal is not None:
            raise RunLost(f"{intent.action} was not run, because run {self.lease.run_id!r} is over: {receipt.refusal}")

    async def finish(self, finish: StepFinished, source: StepSource, waits: Waits) -> None:
        """The action has ended either way, so its caller gets its outcome even if the log is down."""
        event, sending = await self._send(finish, source, waits)
        try:
            await waits.result(sending)
        except LedgerUnavailable as error:
            logger.warning(
                "The result of step %r is not recorded yet, and will be sent again. %s", source.step.id, error
            )
            self.lease.unsent.append(event)

    def finish_when_possible(self, finish: StepFinished) -> None:
        self.lease.unsent.append(self.lease.event(finish, self.traceparent))
        with suppress(LedgerError):
            self.lease.resend()

    async def _send(
        self, data: Intent | StepFinished, source: StepSource, waits: Waits
    ) -> tuple[Event, Pending[Receipt]]:
        """Values go to the site only if the event has no room, since no other site can then undo the step."""
        event = self.lease.event(data, self.traceparent)
        try:
            return event, self.lease.send(event)
        except LedgerUnavailable as error:
            failed = Pending[Receipt]()
            failed.set_exception(error)
            return event, failed
        except LimitExceeded:
            if isinstance(data, Intent) and data.method == Method.EXTERNAL:
                raise  # Its poller has only the event to go by.
            if (smaller := await waits.call(LargeValues(source.step).moved_out_of, data, None)) is None:
                raise
        return await self._send(smaller, source, waits)
