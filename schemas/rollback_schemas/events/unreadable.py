"""The event that readers put in the place of a record which they cannot read."""

from typing import Annotated

from msgspec import field

from rollback_schemas.base import Name, StepNumber, Text, Time, about, bounds
from rollback_schemas.records import Payload, Record


class Legible(Record):
    """What can still be made out of the record. Any of it may be missing."""

    type: Name | None = None
    subject: Name | None = None
    time: Time | None = None
    owner: Name | None = None
    app: Name | None = None
    step: StepNumber | None = None
    action: Name | None = None
    reversibility: Name | None = None
    resource: Text | None = None
    turn: Annotated[int, *bounds(ge=0, lt=2**62)] = 0
    conditional: bool = False


class EventUnreadable(Payload):
    """Stands in for a record that cannot be read, and carries its bytes. Only the ledger writes it."""

    TYPE = "rollback.event.unreadable"
    origin: Annotated[Text, about("Where the record is.")] = ""
    reason: Text = ""
    dead_letter: Annotated[bool, about("No reader ever took it in, and anyone may have sent it.")] = False
    cut_off: Annotated[bool, about("It ends in the middle of its JSON.")] = False
    legible: Legible = field(default_factory=Legible)
    size: Annotated[int, *bounds(ge=0), about("Of the record, in bytes.")] = 0
    content: Annotated[str, about("Its first 360 KiB, in base64.")] = ""

    def may_be(self, *kinds: type[Payload]) -> bool:
        return self.legible.type in (None, *(kind.TYPE for kind in kinds))

    def is_a(self, *kinds: type[Payload]) -> bool:
        return self.legible.type is not None and self.may_be(*kinds)

    @property
    def account(self) -> str:
        legible = self.legible
        of_step = f" of step {legible.step}" if legible.step else ""
        return f"{legible.type or 'An event'}{of_step}, at {self.origin}: {self.reason}"
