"""Turns a fresh snapshot into a reading, with its value where the ledger has none like it."""

from collections.abc import Callable
from typing import Any

from pydantic_core import to_json

from rollback_producers.action import Action
from rollback_producers.large_values import LargeValues
from rollback_producers.secrets import mask_unknown
from rollback_producers.step import Step
from rollback_schemas.commands import Command
from rollback_schemas.events import Confirmation, Reading, UndoReported
from rollback_schemas.limits import MAX_EVENT_BYTES
from rollback_schemas.records import Payload, replace
from rollback_schemas.snapshots import split
from rollback_schemas.vocabulary import Purpose, Seen

_ROOM_FOR_THE_REST = 64 * 1024


def reading_from_snapshot(
    action: Action, command: Command, snapshot: Any, step: Callable[[], Step], *, masked: bool
) -> Reading:
    # A step from before types were kept goes on as it began.
    value = action.record_snapshot(snapshot, exact=command.types is not None)
    seen = action.compare(value, command)
    if seen is not Seen.CHANGED:
        return Reading(seen=seen)
    is_for_record = command.purpose == Purpose.SNAPSHOT
    if not is_for_record:
        value = split(value)[0]  # It is only shown.
    if masked and not action.verifies_itself:
        data = split(value)[0]
        safe = mask_unknown(data, (command.before, command.expected, command.args, command.result))
        if is_for_record and not action.same_snapshot(safe, data, command.ignore):
            return Reading(seen=seen, detail="It may hold a secret, so it was not recorded.")
        value = value if safe == data else safe
    # An undo's report can hold two.
    if len(to_json(value)) > (MAX_EVENT_BYTES - _ROOM_FOR_THE_REST) // (1 if is_for_record else 2):
        if not is_for_record or command.site is None:
            return Reading(seen=seen, detail="It is too large to record.")
        value = LargeValues(step()).keep_snapshot(value)
    return Reading(seen=Seen.APPLIED if is_for_record else seen, value=(value,))


def without_values(answer: Payload) -> Payload:
    """A confirmation or an undo's report, less the snapshots that it shows."""
    if isinstance(answer, UndoReported):
        before, after = (read and replace(read, value=None) for read in (answer.before, answer.after))
        return replace(answer, before=before, after=after)
    return replace(answer, value=None) if isinstance(answer, Confirmation) else answer
