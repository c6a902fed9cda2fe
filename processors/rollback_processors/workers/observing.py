"""Reads outside a step's rollback, when it does not have its resource to itself: watches, checks, second snapshots."""

from typing import Any

from rollback_processors.core.resource import watches
from rollback_processors.workers.handlers import Handlers
from rollback_processors.workers.ports import Host, Port
from rollback_schemas.commands import Command
from rollback_schemas.events import Confirmation, Reading
from rollback_schemas.questions import CheckOnOlder, SightFor
from rollback_schemas.records import replace
from rollback_schemas.resources import Sight
from rollback_schemas.vocabulary import UNKNOWN, CommandKind, Obstacle, Purpose, Seen


def confirmation(command: Command, reading: Reading, **context: Any) -> Confirmation:
    return Confirmation(step=command.step, command=command.id, **reading.values(), **context)


async def observe(command: Command, handlers: Handlers, port: Port, host: Host) -> Confirmation:
    if command.resource is None:
        return confirmation(command, await handlers.read(host), looked=True)
    about = command.run_id, command.step, command.id
    sight = await port.ask(SightFor(*about), host.waits)
    if sight.obstacle is not None:
        is_a_backstop = sight.obstacle is Obstacle.NO_COPY and command.purpose == Purpose.WATCH
        reads = is_a_backstop or command.purpose == Purpose.CHECK
        reading = await handlers.read(host, near_secrets=True) if reads else Reading(seen=UNKNOWN)
        return _obstructed(command, reading, sight)
    follows_a_sighting = command.kind == CommandKind.LOOK and not command.reads  # An outside poller's.
    reading = Reading(seen=Seen.APPLIED) if follows_a_sighting else await handlers.read(host)
    if reading.seen != Seen.REVERSED or command.purpose == Purpose.SNAPSHOT:
        since = await port.ask(SightFor(*about), host.waits)
        if since.obstacle is not None or since.history != sight.history:
            return _obstructed(command, Reading(seen=reading.seen), since)
    may_be_its_late_write = command.in_doubt and reading.seen == Seen.CHANGED
    after_undo_of = sight.oldest_undone_since if may_be_its_late_write else sight.after_undo_of
    if sight.has_older_reversed_since:
        oldest = sight.oldest_reversed_since
        seen = None if oldest is None else await _read_for(oldest, handlers, port, host)
        for suspect in watches.older_steps_to_check(seen):
            await port.ask(CheckOnOlder(*about, newest=suspect == "newest"), host.waits)
        if oldest is not None and watches.shows_another_state(command, oldest, seen):
            after_undo_of = None
    return confirmation(command, reading, looked=True, after_undo_of=after_undo_of)


async def _read_for(other: Command, ours: Handlers, port: Port, host: Host) -> str | None:
    """`None` if this job cannot read for that step."""
    action = port.action_for(other)
    # A job on an event loop must not call a handler that blocks.
    if action is None or (ours.action.undoes_without_blocking and not action.undoes_without_blocking):
        return None
    handlers = Handlers(action, other, port.site)
    return (await handlers.read(host)).seen if handlers.can_read else None


def _obstructed(command: Command, reading: Reading, sight: Sight) -> Confirmation:
    reading = replace(reading, detail=sight.reason)
    return confirmation(command, reading, obstacle=sight.obstacle or Obstacle.BUSY)
