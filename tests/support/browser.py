"""A real Chromium, which can reach only this machine."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.http import secret_of
from tests.support.tools import require
from tests.support.waiting import PATIENCE

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-pings",
    "--no-proxy-server",
]

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def chromium():
    path = require("chromium", "install Debian's chromium package")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def visit(chromium):
    """Signs in. Afterwards it checks that no script failed, and that nothing was blocked or asked of another host."""
    pages, problems = [], []

    def open_page(server, path="/", **options):
        page = chromium.new_page(base_url=server.address, **options)
        pages.append(page)
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: "Security Policy" in message.text and problems.append(message.text))
        page.on("request", lambda request: request.url.startswith(server.address) or problems.append(request.url))
        page.goto(path)
        page.get_by_label("Token").fill(secret_of("dana"))
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator("#pulse")).to_be_visible()
        return page

    yield open_page
    for page in pages:
        page.close()
    assert problems == []
