from contextlib import ExitStack

import pytest

from tests.http.support import Scene


@pytest.fixture
def scene():
    with ExitStack() as stack:

        def make(habits=None, client=None, **declared):
            made = Scene(habits or {}, declared, client)
            stack.enter_context(made.ledger)
            return made

        yield make
