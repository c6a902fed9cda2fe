from contextlib import ExitStack, closing

import httpx
import pytest

from rollback_ledger.locations import locate
from rollback_ledger.server import serving
from rollback_ledger.server.tokens import load_tokens
from tests.support.http import PEOPLE, secret_of
from tests.support.waiting import PATIENCE


class Server:
    """A real server on loopback. `server.dana` is a client that sends that token."""

    def __init__(self, stack, url, with_tokens):
        self.url = url
        listed = ",".join(f"{name}:{role}:{secret_of(name)}" for name, role in PEOPLE.items())
        self.backend = stack.enter_context(closing(locate(url).open(decides=True)))
        self.address = stack.enter_context(
            serving(self.backend, port=0, tokens=load_tokens(listed=listed if with_tokens else ""))
        )
        options = {"timeout": PATIENCE, "trust_env": False, "verify": False}
        self.browser = stack.enter_context(
            httpx.Client(base_url=self.address, headers={"Accept": "text/html"}, **options)
        )
        self.anonymous = stack.enter_context(httpx.Client(base_url=f"{self.address}/api/v1", **options))
        for name in PEOPLE:
            headers = {"Authorization": f"Bearer {secret_of(name)}"}
            client = httpx.Client(base_url=f"{self.address}/api/v1", headers=headers, **options)
            setattr(self, name, stack.enter_context(client))


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda url, with_tokens=True: Server(stack, url, with_tokens)


@pytest.fixture
def server(sqlite_url, serve):
    return serve(sqlite_url)


@pytest.fixture
def either_server(url, serve):
    """On each log."""
    return serve(url)
