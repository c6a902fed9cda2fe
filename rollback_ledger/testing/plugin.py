"""Fixtures that pytest finds by itself once this package is installed."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

from rollback_ledger import testing

if TYPE_CHECKING:
    from rollback_ledger import Catalog


@pytest.fixture
def virtual_clock() -> "testing.VirtualClock":
    """The clock of this test's in-memory ledgers. Give it to a fake system that shows changes late."""
    return testing.VirtualClock()


@pytest.fixture
def memory_ledger(virtual_clock: "testing.VirtualClock") -> Iterator[Callable[..., "testing.MemoryLedger"]]:
    """`memory_ledger(catalog)` gives an open in-memory ledger on `virtual_clock`, and closes it after the test."""
    with ExitStack() as stack:

        def open_ledger(catalog: "Catalog", **options: Any) -> "testing.MemoryLedger":
            return stack.enter_context(testing.MemoryLedger(catalog, clock=virtual_clock, **options))

        yield open_ledger
