"""A real server on loopback, on a thread of the test's process."""

from contextlib import closing, contextmanager

import pytest

from rollback_ledger.reaching.locations import locate
from rollback_ledger.server import serving
from tests.support.inside import SERVED


@contextmanager
def served(url, **options):
    """Yields the server's address."""
    with closing(locate(url).open(decides=True)) as log, serving(log, **{"port": 0} | options) as address:
        SERVED[address] = log
        try:
            yield address
        finally:
            del SERVED[address]


@pytest.fixture
def http_url(tmp_path):
    """An empty ledger behind a server without tokens."""
    with served(f"sqlite:///{tmp_path}/served/ledger.db") as address:
        yield address
