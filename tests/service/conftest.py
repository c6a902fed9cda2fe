from contextlib import ExitStack

import pytest

from rollback_ledger.server.tokens import Role, load_tokens
from tests.support.http import secret_of
from tests.support.served import served

TOKENS = {
    **{str(role): str(role) for role in Role},
    **{f"{app}-{role}": f"{role}@{app}" for role in Role for app in ("ours", "theirs")},
}


@pytest.fixture
def serve(sqlite_url):
    """Starts a server that has a token for each role: for every app, for `ours` and for `theirs`."""
    tokens = load_tokens(listed=",".join(f"{name}:{role}:{secret_of(name)}" for name, role in TOKENS.items()))
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(served(sqlite_url, **{"tokens": tokens} | options))


@pytest.fixture
def address(serve):
    return serve()
