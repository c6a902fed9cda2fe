"""Records a value, and reads the record back to see that nothing was lost."""

import copy
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from rollback_producers.forks import cached_property
from rollback_producers.values.losses import Losses, is_plainly_the_same
from rollback_producers.values.mending import Note, mend
from rollback_producers.values.plain import SCALARS, Adapter, Preparation, adapter_for, untagged
from rollback_schemas.errors import InvalidInput, LimitExceeded

_RAW = "raw"
"""In a note: start from the data as it is, since the annotation does not fit the value."""


class Role(Enum):
    ARGUMENT = auto()
    RESULT = auto()
    """A model or dataclass in it needs an annotation, and comes back as a dict otherwise."""
    SNAPSHOT = auto()
    """Its paths stay relative, as a link's target must."""


class Recorded(NamedTuple):
    data: Any
    """Plain JSON data."""
    types: Note | None = None
    """What it takes, besides the annotation, to turn the data into the value again."""
    loss: str | None = None
    """What does not come back even so."""


_NOTHING = Recorded(None)


class Codec:
    """For the values of one annotation."""

    def __init__(self, annotation: Any = Any, role: Role = Role.ARGUMENT) -> None:
        self._annotation = Any if annotation is object else annotation
        self._untyped = self._annotation is Any
        self._role = role

    def encode(self, value: Any, where: str, secrets: set[str]) -> Recorded:
        """The text of each secret that is met on the way is added to `secrets`."""
        if value is None:
            return _NOTHING
        if self._annotation is Path and type(value) is str and self._role is not Role.SNAPSHOT:
            value = Path(value)  # Its handlers count on a Path, and on one that holds in any folder.
        try:
            recorded = self._encode(value, secrets)
            if recorded.loss is None or self._untyped:
                return recorded
            # Python does not enforce annotations, so the value may be of a subclass, or of another type.
            with suppress(Exception):
                if (by_itself := Codec(Any, self._role)._encode(value, secrets, whatever_annotated=True)).loss is None:
                    return by_itself
            return recorded
        except LimitExceeded as error:
            raise LimitExceeded(f"{where} {error}") from None
        except Exception as error:
            raise InvalidInput(
                f"{where} cannot be recorded as JSON: {error}. Use plain data or a pydantic model, "
                "or name the argument in `redact=` if no handler needs it."
            ) from None

    def decode(self, data: Any, types: Note | None = None) -> Any:
        if types is None:
            return self._by_annotation(data)
        start = copy.deepcopy(data) if _RAW in types else self._by_annotation(data)
        return mend(start, types, needs_classes=self._role is Role.SNAPSHOT)

    def _encode(self, value: Any, secrets: set[str], *, whatever_annotated: bool = False) -> Recorded:
        preparation = Preparation(secrets, tag_bytes=self._untyped, absolute_paths=self._role is not Role.SNAPSHOT)
        prepared = preparation.visit(value)
        if preparation.is_plain and (self._untyped or type(value) is self._annotation):
            return Recorded(prepared, {_RAW: True} if whatever_annotated else None)
        data = prepared if type(prepared) in SCALARS else self._adapter.dump(prepared)
        if not whatever_annotated:
            back = self._by_annotation(data)
            losses = self._losses()
            types = None if is_plainly_the_same(value, back) else losses.note(value, back)
            if types is None and losses.first is None:
                return Recorded(data)
        if self._untyped:
            losses = self._losses()
            types = {_RAW: True} | (losses.note(value, data) or {})
        return self._read_back(value, Recorded(data, types, losses.first))

    def _read_back(self, value: Any, recorded: Recorded) -> Recorded:
        losses = self._losses()
        try:
            is_exact = losses.note(value, self.decode(recorded.data, recorded.types)) is None
        except Exception:
            return Recorded(recorded.data, loss=recorded.loss or "it cannot be built from its JSON")
        return recorded._replace(loss=recorded.loss or losses.first or (None if is_exact else "it changes its type"))

    def _losses(self) -> Losses:
        return Losses(absolute_paths=self._role is not Role.SNAPSHOT, data_will_do=self._role is Role.RESULT)

    def _by_annotation(self, data: Any) -> Any:
        if self._untyped:
            return untagged(data)
        if data is None or (type(data) is self._annotation and type(data) in SCALARS):
            return data
        with suppress(ValidationError):
            return self._adapter.load(data)
        return copy.deepcopy(data)

    @cached_property
    def _adapter(self) -> Adapter:
        return adapter_for(Any) if self._untyped else Adapter(self._annotation)


def is_recordable(value: Any) -> bool:
    """As an argument with no annotation."""
    try:
        return Codec().encode(value, "It", set()).loss is None
    except InvalidInput:
        return False
