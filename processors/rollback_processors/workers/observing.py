"""Reads outside a step's rollback, when it does not have its resource to itself: watches, checks, second snapshots."""

from typing import Any

from rollback_processors.core.resource import watches
from rollback_processors.resources import Sight
from rollback_processors.workers.handlers import Handlers
from rollback_processors.workers.ports import Host, Port
from rollback_schemas.commands import Command
from rollback_schemas.events import CheckRequested, Confirmation, Reading
from rollback_schemas.vocabulary import UNKNOWN, CommandKind, Obstacle, Purpose, Seen


def confirmation(command: Command, reading: Reading, **context: Any) -> Confirmation:
    return Confirmation(step=command.step, command=command.id, **vars(reading), **context)


async def observe(command: Command, handlers: Handlers, port: Port, host: Host) -> Confirmation:
    if command.resource is None:
        return confirmation(command, await handlers.read(host), looked=True)
    sight = (await port.caught_up(host.waits)).sight(command)
    if sight.obstacle is not None:
        is_asked_for = command.purpose == Purpose.CHECK
        reading = await handlers.read(host, near_secrets=True) if is_asked_for else Reading(seen=UNKNOWN)
        return _obstructed(command, reading, sight)
    # A look follows an outside poller's sighting.
    reading = Reading(seen=Seen.APPLIED) if command.kind == CommandKind.LOOK else await handlers.read(host)
    if reading.seen != Seen.REVERSED or command.purpose == Purpose.SNAPSHOT:
        since = (await port.caught_up(host.waits)).sight(command)
        if since.obstacle is not None or since.history != sight.history:
            return _obstructed(command, Reading(seen=reading.seen), since)
    after_undo_of = sight.after_undo_of
    if sight.undone_since:
        seen = await _read_for(sight.undone_since[0], handlers, port, host)
        if (suspect := watches.older_step_to_check(sight.undone_since, seen)) is not None:
            await port.say(suspect.run_id, CheckRequested(step=suspect.step, by="The ledger"), host.waits)
        if watches.shows_another_state(command, sight.undone_since[0], seen):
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
    reading = reading.model_copy(update={"detail": sight.reason})
    return confirmation(command, reading, obstacle=sight.obstacle or Obstacle.BUSY)
