import os
import threading

import pytest

from rollback_ledger.server.tokens import Role, add_token
from rollback_ledger.server.tokens_file import TokensFile
from tests.support.http import secret_of, sign_in
from tests.support.waiting import until

DANA, OMAR = (f"{name}:operator:{secret_of(name)}\n" for name in ("dana", "omar"))


def admits(client):
    status = client.get("/runs").status_code
    assert status in (200, 401)
    return status == 200


@pytest.fixture
def path(tmp_path):
    """As Kubernetes mounts a secret: through a link to a link to a folder."""
    (tmp_path / "first").mkdir()
    (tmp_path / "first/tokens").write_text(DANA + OMAR)
    (tmp_path / "data").symlink_to("first")
    (tmp_path / "tokens").symlink_to("data/tokens")
    return tmp_path / "tokens"


@pytest.fixture
def server(sqlite_url, serve, path):
    return serve(sqlite_url, tokens=TokensFile(path, f"viewer:viewer:{secret_of('viewer')}"))


def edit(path, text):
    """Leaves the size and the time as they were."""
    before = path.stat()
    path.write_text(text.ljust(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def rename(path, text):
    path.with_name("new").write_text(text, encoding="utf-16")
    path.with_name("new").replace(path)


def swap_link(path, text):
    path.with_name("second").mkdir()
    (path.with_name("second") / "tokens").write_text(text)
    path.with_name("new").symlink_to("second")
    path.with_name("new").replace(path.with_name("data"))


@pytest.mark.parametrize("save", [edit, rename, swap_link])
def test_a_token_is_revoked_with_its_sessions_and_another_is_added(server, path, save):
    sign_in(server.browser, "dana")
    assert server.browser.get("/").status_code == 200
    save(path, OMAR)
    until(lambda: not admits(server.dana) and admits(server.omar))
    assert server.browser.get("/").status_code == 303

    added = server.client(add_token(path, "new", Role.VIEWER))
    until(lambda: admits(added))


def test_a_session_has_the_rights_that_its_token_has_now(server, path):
    sign_in(server.browser, "dana")
    path.write_text(DANA.replace("operator", "viewer@billing"))
    until(lambda: "dana · billing" in server.browser.get("/").text)
    path.write_text(DANA.replace("operator", "agent"))
    until(lambda: server.browser.get("/").status_code == 303)
    assert server.dana.get("/runs").status_code == 403


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda path: path.write_text(""), "holds no token"),
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_bytes(b"\x00\x81\xff"), "not text"),
    ],
)
def test_a_file_without_tokens_lets_nobody_in_until_it_is_mended(sqlite_url, serve, path, caplog, damage, problem):
    server = serve(sqlite_url, tokens=TokensFile(path))
    damage(path)
    until(lambda: problem in caplog.text)
    assert not any(map(admits, (server.dana, server.omar, server.anonymous)))
    assert server.browser.get("/").status_code == 303
    path.write_text(DANA)
    until(lambda: admits(server.dana))


def test_a_bad_line_takes_only_its_own_token_and_is_logged_once(server, path, caplog):
    path.write_text(f"omar:revoked:{secret_of('omar')}\n{DANA}")
    until(lambda: not admits(server.omar) and admits(server.dana) and admits(server.viewer))
    path.write_text(f"omar:revoked:{secret_of('omar')}\n")
    until(lambda: not admits(server.dana))
    assert caplog.text.count("line 1: the role must be") == 1
    assert secret_of("omar") not in caplog.text


def test_tokens_from_a_pipe_are_read_once_and_kept(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=(DANA,), daemon=True).start()
    tokens, threads = TokensFile(pipe), set(threading.enumerate())
    with tokens.followed(print):
        assert set(threading.enumerate()) <= threads
        assert [token.name for token in tokens.tokens] == ["dana"]
