"""The state of a bulk rollback's own record."""

from msgspec import Struct

from rollback_schemas.events import BulkRequested


class Bulk(Struct, frozen=True, gc=False):
    by: str
    lists: tuple[tuple[str, ...], ...] = ()
    request: BulkRequested | None = None
    requested_time: float = 0.0
    """By its author's clock."""
    lists_relayed: int = 0
    next_at: float = 0.0
