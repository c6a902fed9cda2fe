from contextlib import ExitStack, closing

import httpx
import pytest

from rollback_ledger.reaching.locations import locate
from rollback_ledger.server import serving
from tests.support.browser import chromium, visit  # noqa: F401
from tests.support.http import PEOPLE, secret_of, tokens_for
from tests.support.waiting import PATIENCE


class Server:
    """A real server on loopback. `server.dana` is a client that sends that token."""

    def __init__(self, stack, url, with_tokens, **options):
        self.url, self._stack = url, stack
        self.log = stack.enter_context(closing(locate(url).open(decides=True)))
        options.setdefault("tokens", tokens_for(PEOPLE) if with_tokens else [])
        self._serving = stack.enter_context(ExitStack())
        self.address = self._serving.enter_context(serving(self.log, port=0, **options))
        self.browser = self.new_browser()
        self.anonymous = self._client("/api/v1", {})
        for name in PEOPLE:
            setattr(self, name, self.client(secret_of(name)))

    def client(self, secret):
        return self._client("/api/v1", {"Authorization": f"Bearer {secret}"})

    def new_browser(self):
        return self._client("", {"Accept": "text/html"})

    def stop(self):
        self._serving.close()

    def _client(self, path, headers):
        options = {"timeout": PATIENCE, "trust_env": False, "verify": False}
        return self._stack.enter_context(httpx.Client(base_url=self.address + path, headers=headers, **options))


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda url, with_tokens=True, **options: Server(stack, url, with_tokens, **options)


@pytest.fixture
def server(sqlite_url, serve):
    return serve(sqlite_url)


@pytest.fixture
def either_server(direct_url, serve):
    """On each log."""
    return serve(direct_url)
