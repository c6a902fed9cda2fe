"""Offers open commands to the workers that are waiting in a long poll.

An offer is no claim, and is kept in this server's memory only. It merely spares the other workers a race that all but
one would lose. So an offer may be lost, or made by two servers, and no undo runs twice.
"""

import asyncio
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

from rollback_processors.transports.local import LocalLog
from rollback_producers.pending import Mailbox
from rollback_producers.waiting import Waits
from rollback_schemas.commands import Command
from rollback_schemas.errors import LedgerError
from rollback_schemas.exchange import NextCommands, Offer, Sort
from rollback_schemas.questions import Need, StalledSteps
from rollback_schemas.vocabulary import CommandKind, Method

_COMMANDS_PER_OFFER = 64
_SECONDS_TO_CLAIM = 0.75
"""The shortest deadline for a claim is 2 s, and a second worker must get its chance before that."""
_TICK_SECONDS = 0.25
_SECONDS_BETWEEN_ROUNDS = 2.0


@dataclass(eq=False)
class _Poll:
    wants: NextCommands
    offer: asyncio.Future[Offer]

    def may_fit(self, need: Need) -> bool:
        wants = self.wants
        is_within_reach = need.kind in wants.kinds and need.site in (None, wants.site)
        return is_within_reach and _sort_of(need) not in wants.does_not_fit


class Handout:
    """Use it on the event loop only."""

    def __init__(self, log: LocalLog, waits: Waits) -> None:
        self._log = log
        self._waits = waits
        self._polls: dict[str, list[_Poll]] = {}
        """By app, longest waiting first."""
        self._offered: dict[str, tuple[str, float]] = {}
        """By command id: its app, and until when it is not offered again."""
        self._apps_due: set[str] = set()
        self._minder: asyncio.Task[None] | None = None

    async def next_commands(self, wants: NextCommands) -> Offer:
        loop = asyncio.get_running_loop()
        if self._minder is None:
            self._minder = loop.create_task(self._mind(Mailbox(loop)))
        poll = _Poll(wants, loop.create_future())
        self._polls.setdefault(wants.app, []).append(poll)
        try:
            self._deal(wants.app)
            if not poll.offer.done():
                await asyncio.wait([poll.offer], timeout=wants.seconds)
            return poll.offer.result() if poll.offer.done() else Offer([], [], False)
        finally:
            self._polls[wants.app].remove(poll)
            if not self._polls[wants.app]:
                del self._polls[wants.app]

    async def _mind(self, mailbox: Mailbox) -> None:
        """From the first poll until the server stops."""
        self._log.on_commands = lambda apps: mailbox.post(lambda: self._note_commands(apps))
        try:
            self._note_commands(None)  # Those from before the line above.
            round_at = monotonic() + _SECONDS_BETWEEN_ROUNDS
            while True:
                await asyncio.sleep(_TICK_SECONDS)
                now = monotonic()
                lapsed = [command_id for command_id, (_, until) in self._offered.items() if until <= now]
                self._note_commands({self._offered.pop(command_id)[0] for command_id in lapsed})
                if now >= round_at:
                    round_at = now + _SECONDS_BETWEEN_ROUNDS
                    self._note_commands(None)  # A poller on the ledger's file may have died with some.
                    for app in list(self._polls):
                        await self._tell_of_stalled_steps(app)
        finally:
            self._log.on_commands = self._minder = None

    def _note_commands(self, apps: set[str] | None) -> None:
        was_due = bool(self._apps_due)
        self._apps_due.update(self._polls if apps is None else apps & self._polls.keys())
        if self._apps_due and not was_due:
            asyncio.get_running_loop().call_soon(self._deal_what_is_due)

    def _deal_what_is_due(self) -> None:
        while self._apps_due:
            with suppress(LedgerError):  # The log reports its own faults, and the next round tries again.
                self._deal(self._apps_due.pop())

    def _deal(self, app: str) -> None:
        polls = self._waiting(app)
        untaken = self._log.queries.untaken_commands(app, self._log.clock.now()) if polls else ()
        unoffered = {command_id: need for need, command_id in untaken if command_id not in self._offered}
        for poll in polls:
            if not unoffered:
                return
            commands, new_sorts = self._pick(poll, unoffered)
            if commands or new_sorts:
                poll.offer.set_result(Offer(commands, sorted(new_sorts), False))

    def _pick(self, poll: _Poll, unoffered: dict[str, Need]) -> tuple[list[Command], set[Sort]]:
        wants, now = poll.wants, monotonic()
        commands: list[Command] = []
        new_sorts: set[Sort] = set()
        load: Counter[str] = Counter()
        for command_id, need in list(unoffered.items()):
            if len(commands) == _COMMANDS_PER_OFFER:
                break
            if not poll.may_fit(need):
                continue
            if _sort_of(need) not in wants.fits:
                new_sorts.add(_sort_of(need))
            elif load[need.action] < wants.room.get(need.action, 0):
                del unoffered[command_id]
                if (found := self._log.open_command(need, command_id)) is not None:
                    command, within = found
                    # Probes have no claims, so a slow one looks like one that nobody took.
                    seconds = _SECONDS_TO_CLAIM if command.kind == CommandKind.UNDO else min(wants.lease, within / 2)
                    self._offered[command_id] = wants.app, now + seconds
                    load[need.action] += 1
                    commands.append(command)
        return commands, new_sorts

    async def _tell_of_stalled_steps(self, app: str) -> None:
        """One worker for each sort and site. It polls again behind the others, so each gets its turn."""
        try:
            stalled = await self._log.ask(StalledSteps(app), self._waits)
        except LedgerError:
            return
        for need in {(_sort_of(need), need.site): need for needs in stalled for need in needs}.values():
            poll = next((poll for poll in self._waiting(app) if poll.may_fit(need)), None)
            if poll is not None and (need.kind, need.method) != (CommandKind.PROBE, Method.EXTERNAL):
                poll.offer.set_result(Offer([], [_sort_of(need)], True))

    def _waiting(self, app: str) -> list[_Poll]:
        return [poll for poll in self._polls.get(app, ()) if not poll.offer.done()]


def _sort_of(need: Need) -> Sort:
    return Sort(need.kind, need.action, need.reversibility, need.method)
