"""Against a real WsgiDAV server, and judged by the files on its disk."""

import os
import sys
from uuid import uuid4

import httpx
import pytest

from rollback_ledger import Catalog, InvalidInput, Ledger
from rollback_ledger.connectors.http import HttpRefused, HttpResource
from rollback_ledger.connectors.http.transport import MAX_BODY_BYTES
from rollback_ledger.testing import MemoryLedger, drill, drill_async, sweep
from tests.http.support import verdicts
from tests.http.webdav import PASSWORD, USER, serving

PHOTO = bytes(range(256)) * 4
FILES = {"notes.txt": b"first\r\n", "photo.png": PHOTO}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("webdav")
    with serving(root) as address:
        yield root, address


class Share:
    def __init__(self, root, address):
        self.folder = root / uuid4().hex
        self.folder.mkdir()
        for name, content in FILES.items():
            (self.folder / name).write_bytes(content)
        self.url = f"{address}/{self.folder.name}"
        self.client = httpx.Client(base_url=self.url, auth=(USER, PASSWORD), trust_env=False)
        self.actions = Catalog("share")
        self.files = HttpResource(self.actions, self.client, "/{name:path}", name="files", raw=True, settle=0)

    def tree(self):
        paths = (path for path in self.folder.rglob("*") if path.is_file())
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in paths}

    def undone(self, work, meanwhile=lambda: None):
        with MemoryLedger(self.actions) as ledger:
            with ledger.run() as run:
                work()
            meanwhile()
            ledger.rollback(run.id)
            return ledger.wait(run.id)

    def change_everything(self, run=None):
        self.files.create("new.txt", "blåbær")
        self.files.update("notes.txt", b"second")
        self.files.update("notes.txt", b"third!")
        self.files.delete("photo.png")


@pytest.fixture
def share(server):
    made = Share(*server)
    with made.client:
        yield made


def test_files_come_back_byte_for_byte(share):
    changed = {}
    assert verdicts(share.undone(share.change_everything, lambda: changed.update(share.tree()))) == ["reversed"] * 4
    assert changed == {"new.txt": "blåbær".encode(), "notes.txt": b"third!"}
    assert share.tree() == FILES


def test_writes_are_conditional_and_keep_the_content_type(share):
    sent = []
    share.client.event_hooks["request"].append(sent.append)
    share.undone(lambda: (share.files.update("photo.png", b"other"), share.files.delete("photo.png")))
    writes = [request.headers for request in sent if request.method in ("PUT", "DELETE")]
    assert ["If-Match" in headers for headers in writes] == [True, True, False, True]
    assert writes[2]["If-None-Match"] == "*"
    assert [headers.get("Content-Type") for headers in writes] == ["image/png", None, "image/png", "image/png"]


@pytest.mark.parametrize("content", [b"", b"\xef\xbb\xbfa\r\n", "a".encode("utf-16"), b"<html>Not found</html>"])
@pytest.mark.parametrize("name", ["page.html", "no extension"])
def test_any_content_comes_back(share, name, content):
    (share.folder / name).write_bytes(content)
    report = share.undone(lambda: (share.files.update(name, "x", "text/csv"), share.files.delete(name)))
    assert (verdicts(report), share.tree()[name]) == (["reversed"] * 2, content)


@pytest.mark.parametrize("name", ["a b.txt", "a?b=c", "a#b", "100%", "%2e%2e", "å/ø.txt", "a;b", "...x"])
def test_a_name_stays_text(share, name):
    (share.folder / "å").mkdir()
    seen = {}
    report = share.undone(lambda: share.files.create(name, "x"), lambda: seen.update(share.tree()))
    assert (seen, verdicts(report), share.tree()) == (FILES | {name: b"x"}, ["reversed"], FILES)


def test_someone_elses_edit_stays_though_size_and_etag_may_be_the_same(share):
    report = share.undone(
        lambda: share.files.update("notes.txt", b"ours"), lambda: (share.folder / "notes.txt").write_bytes(b"them")
    )
    assert (verdicts(report), share.tree()["notes.txt"]) == (["conflict"], b"them")


def test_the_server_stops_an_undo_that_loses_a_race(share):
    def edit_first(request):
        if request.method == "PUT":
            (share.folder / "notes.txt").write_bytes(b"someone else's")

    report = share.undone(
        lambda: share.files.update("notes.txt", b"ours"), lambda: share.client.event_hooks["request"].append(edit_first)
    )
    assert (verdicts(report), share.tree()["notes.txt"]) == (["conflict"], b"someone else's")


def test_what_exists_is_not_created_over(share):
    with pytest.raises(HttpRefused, match="exists already"):
        share.undone(lambda: share.files.create("notes.txt", FILES["notes.txt"]))
    assert share.tree() == FILES


@pytest.mark.parametrize("name", ["reports", "reports/"])
def test_a_folder_is_not_reversed_by_a_stand_in(share, name):
    (share.folder / "reports").mkdir()
    (share.folder / "reports" / "q1.txt").write_text("figures")
    (step,) = share.undone(lambda: share.files.delete(name)).steps
    assert (step.reason, (share.folder / "reports").exists()) == ("irreversible", False)
    assert step.args["held"]["beneath"] == {"folder": [f"/{share.folder.name}/reports/q1.txt"]}


def test_a_folder_is_not_updated(share):
    (share.folder / "reports").mkdir()
    with pytest.raises(HttpRefused):
        share.undone(lambda: share.files.update("reports", "x"))
    assert (share.folder / "reports").is_dir()


def test_a_file_with_properties_of_its_own_is_not_reversed_without_them(share):
    update = '<propertyupdate xmlns="DAV:"><set><prop><tag xmlns="urn:x">keep</tag></prop></set></propertyupdate>'
    assert share.client.request("PROPPATCH", "/notes.txt", content=update).status_code == 207
    (step,) = share.undone(lambda: share.files.delete("notes.txt")).steps
    assert (step.reason, step.args["held"]["beneath"]) == ("irreversible", {"properties": {"{urn:x}tag": "keep"}})


def test_a_changed_password_is_not_taken_for_gone(share):
    def lose_password():
        share.client.auth = (USER, "wrong")

    assert verdicts(share.undone(lambda: share.files.create("new.txt", "x"), lose_password)) == ["unconfirmed"]


def test_json_documents(share):
    documents = HttpResource(share.actions, share.client, "/{id}.json", create_by="PUT", update_by="PUT", settle=0)
    (share.folder / "a.json").write_text('{"n":1}')
    report = share.undone(
        lambda: (documents.create("b", {"n": 2}), documents.update("a", {"m": 3}), documents.delete("a"))
    )
    assert (verdicts(report), share.tree()) == (["reversed"] * 3, FILES | {"a.json": b'{"n":1}'})


def test_a_large_file(share):
    content = os.urandom(3_000_000)
    (share.folder / "large.bin").write_bytes(content)
    report = share.undone(lambda: (share.files.update("large.bin", content[::-1]), share.files.delete("large.bin")))
    assert (verdicts(report), share.tree()["large.bin"] == content) == (["reversed"] * 2, True)


def test_what_is_too_large_to_keep_is_left_alone(share):
    with (share.folder / "huge.bin").open("wb") as file:
        file.truncate(MAX_BODY_BYTES + 1)
    with pytest.raises(HttpRefused, match="past the limit of 63 MiB"):
        share.undone(lambda: share.files.delete("huge.bin"))
    with pytest.raises(InvalidInput, match="past the limit"):
        share.undone(lambda: share.files.create("other.bin", bytes(MAX_BODY_BYTES + 1)))
    assert sorted(path.name for path in share.folder.iterdir()) == ["huge.bin", *FILES]


def test_the_drill(share):
    calls = [
        (share.files.create, "new.txt", "x"),
        (share.files.update, "notes.txt", "x"),
        (share.files.delete, "photo.png"),
    ]
    assert [drill(*call).caveats for call in calls] == [[], [], []]
    assert share.tree() == FILES


def test_the_sweep(share):
    reports = sweep(share.actions, share.change_everything, view=share.tree)
    assert {report.status for report in reports.values()} == {"rolled_back"}


async def test_an_async_client(share, sqlite_url):
    actions = Catalog("share")
    async with httpx.AsyncClient(base_url=share.url, auth=(USER, PASSWORD), trust_env=False) as client:
        files = HttpResource(actions, client, "/{name}", raw=True, settle=0)
        assert (await drill_async(files.delete, "notes.txt")).caveats == []
        async with Ledger(actions, sqlite_url) as ledger:
            with pytest.raises(RuntimeError):
                async with ledger.run() as run:
                    await files.create("new.txt", "x")
                    await files.update("notes.txt", "x")
                    await files.delete("photo.png")
                    raise RuntimeError("it failed")
            report = await ledger.wait_async(run.id, timeout=60)
    assert (verdicts(report), share.tree()) == (["reversed"] * 3, FILES)


def test_a_worker_in_another_process_and_no_password_on_disk(share, sqlite_url, spawn, tmp_path):
    (tmp_path / "app.py").write_text(
        "import os, httpx\n"
        "from rollback_ledger import Catalog\n"
        "from rollback_ledger.connectors.http import HttpResource\n"
        "actions = Catalog('share')\n"
        "client = httpx.Client(base_url=os.environ['SHARE_URL'], trust_env=False)\n"
        "HttpResource(actions, client, '/{name:path}', name='files', raw=True, settle=0)\n"
    )
    share.client.auth, share.client.base_url = None, share.url.replace("://", f"://{USER}:{PASSWORD}@")
    with Ledger(share.actions, sqlite_url, worker=False) as ledger:
        with ledger.run() as run:
            share.change_everything()
        settings = os.environ | {"SHARE_URL": str(share.client.base_url), "ROLLBACK_LEDGER_URL": sqlite_url}
        spawn(sys.executable, "-m", "rollback_ledger", "worker", "app:actions", env=settings)
        ledger.rollback(run.id)
        assert verdicts(ledger.wait(run.id, timeout=120)) == ["reversed"] * 4
    assert share.tree() == FILES
    assert not any(PASSWORD.encode() in path.read_bytes() for path in tmp_path.glob("ledger.db*") if path.is_file())
