"""The text with which a run lets another join it as a child."""

import hmac
import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from rollback_schemas.errors import InvalidInput
from rollback_schemas.limits import MAX_ANCESTORS, MAX_CHILDREN, MAX_NAME_LENGTH

PATTERN = r"^rl1\.([0-9a-f]{32})\.([0-9]{1,2})\.([0-9]{1,5})\.([0-9]{1,5})\.([0-9]{1,5})\.([A-Za-z0-9%._~-]+)$"
LONGEST = 60 + 12 * MAX_NAME_LENGTH
NOT_GIVEN_OUT = "no run in this ledger gave out that handle"
TOO_DEEP = f"child runs nest at most {MAX_ANCESTORS} deep"
TOO_MANY = f"a run is limited to {MAX_CHILDREN:,} children"

_SHAPE = re.compile(PATTERN)


class Handle(NamedTuple):
    """A run, and the place in it where the handle was taken."""

    run_id: str
    depth: int = 0
    """How many ancestors the run has."""
    attempt: int = 0
    """0 outside any."""
    savepoints: int = 0
    """How many the run had set."""
    rewinds: int = 0
    """How many it had begun."""
    key: str = ""

    def __str__(self) -> str:
        return f"rl1.{self.key}.{self._signed_part}"

    def signed_by(self, owner: str) -> "Handle":
        """The key proves that the owner gave the handle out, and does not give the owner's token away."""
        return self._replace(key=hmac.digest(owner.encode(), self._signed_part.encode(), "sha256").hex()[:32])

    def is_signed_by(self, owner: str) -> bool:
        return hmac.compare_digest(self.key, self.signed_by(owner).key)

    @property
    def _signed_part(self) -> str:
        return f"{self.depth}.{self.attempt}.{self.savepoints}.{self.rewinds}.{quote(self.run_id, safe='')}"


def read_handle(text: object) -> Handle:
    """The error does not repeat the text, which may be most of a real handle."""
    if not isinstance(text, str):
        raise InvalidInput(f"The parent must be the text of `run.handle`, not {type(text).__name__}.")
    found = _SHAPE.match(text.strip()) if len(text) <= LONGEST else None
    if found is None:
        raise InvalidInput("The parent is not a run's handle. Pass the whole text of `run.handle`, not the run's id.")
    key, depth, attempt, savepoints, rewinds, run_id = found.groups()
    return Handle(unquote(run_id), int(depth), int(attempt), int(savepoints), int(rewinds), key)
