"""Raw content in a simulated object store, which keeps headers with it and is no WebDAV server."""

import gzip

import httpx
import pytest

from rollback_ledger.connectors.http import HttpRefused, HttpResource
from tests.http.support import verdicts

KEPT = ("content-type", "content-encoding", "x-amz-meta-owner")


@pytest.fixture
def store(scene):
    s = scene()
    s.objects = {}
    s.files = HttpResource(s.actions, s.client, "/files/{name}", raw=True)

    def serve(request):
        name = request.url.path.rpartition("/")[2]
        if request.method == "GET":
            content, headers = s.objects.get(name, (None, None))
            return httpx.Response(404 if content is None else 200, content=content, headers=headers)
        if request.method == "PUT":
            status = 204 if name in s.objects else 201
            s.objects[name] = request.content, {key: request.headers[key] for key in KEPT if key in request.headers}
            return httpx.Response(status)
        return httpx.Response(204 if request.method == "DELETE" and s.objects.pop(name) else 501)

    s.api.intercept = serve
    return s


@pytest.mark.parametrize("content", [b"old", b"new"])
def test_the_type_and_the_metadata_come_back(store, content):
    store.objects["a"] = before = b"old", {"content-type": "application/x-own", "x-amz-meta-owner": "sales"}
    report = store.undone(
        lambda: (store.files.update("a", content, "text/csv"), store.files.delete("a"), store.files.create("b", "x"))
    )
    assert (verdicts(report), store.objects) == (["reversed"] * 3, {"a": before})


def test_content_that_comes_back_without_its_encoding_is_a_case(store):
    store.objects["a"] = gzip.compress(b"old"), {"content-encoding": "gzip"}
    assert store.undone(lambda: store.files.delete("a")).status == "needs_human"
    assert store.objects["a"][0] == b"old"


@pytest.mark.parametrize(("name", "headers"), [("a.csv", {"etag": '"1"'}), ("a", {})])
def test_a_web_page_is_not_taken_for_the_content(store, name, headers):
    store.objects[name] = b"<form>Sign in</form>", {"content-type": "text/html"} | headers
    error, _ = store.failed(lambda: store.files.update(name, "x"))
    assert (type(error), "a web page" in str(error), store.api.writes) == (HttpRefused, True, [])
