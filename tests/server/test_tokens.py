import pytest

from rollback_ledger.server.tokens import Role, Token, add_token, digest_of, load_tokens
from rollback_schemas.errors import InvalidInput
from tests.support.encodings import SAVED_AS

SECRET = "0123456789abcdef"


@pytest.mark.parametrize(("mark", "encoding"), SAVED_AS)
def test_a_file_is_read_and_added_to_however_it_was_saved(tmp_path, mark, encoding):
    path = tmp_path / "tokens"
    text = f"# Staff: on call\r\n\r\n Zoë B : Operator : {SECRET}  # until: May\r\nci:agent:SHA256:{'AB' * 32}"
    path.write_bytes((mark + text).encode(encoding))
    secret = add_token(path, "René", Role.VIEWER)
    assert path.read_bytes().decode(encoding).startswith(f"{mark}{text}\nRené:viewer:")
    assert load_tokens(path) == [
        Token("Zoë B", Role.OPERATOR, digest_of(SECRET)),
        Token("ci", Role.AGENT, "ab" * 32),
        Token("René", Role.VIEWER, digest_of(secret)),
    ]


@pytest.mark.parametrize(("mark", "encoding"), SAVED_AS)
def test_a_token_is_added_to_a_file_that_an_editor_saved_empty(tmp_path, mark, encoding):
    (path := tmp_path / "tokens").write_bytes(mark.encode(encoding))
    secret = add_token(path, "René", Role.VIEWER)
    assert load_tokens(path) == [Token("René", Role.VIEWER, digest_of(secret))]


@pytest.mark.parametrize(("mark", "encoding"), SAVED_AS)
def test_a_token_can_name_any_apps(tmp_path, mark, encoding):
    (path := tmp_path / "tokens").write_bytes(f"{mark}a: Worker @ Büro + help desk : {SECRET}\r\n".encode(encoding))
    apps = ["a+b", "x:y,z #1", "100%", "東京@home"]
    secret = add_token(path, "b", Role.AGENT, apps)
    assert load_tokens(path) == [
        Token("a", Role.WORKER, digest_of(SECRET), frozenset({"Büro", "help desk"})),
        Token("b", Role.AGENT, digest_of(secret), frozenset(apps)),
    ]
    with pytest.raises(InvalidInput, match="app's name must have 1 to 200"):
        add_token(path, "c", Role.AGENT, [""])


def test_a_name_that_the_files_encoding_lacks_is_refused(tmp_path):
    (path := tmp_path / "tokens").write_bytes(saved := "# Büro".encode("cp1252"))
    with pytest.raises(InvalidInput, match="cannot hold the name '東京'"):
        add_token(path, "東京", Role.VIEWER)
    assert path.read_bytes() == saved


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("# nobody\n", "holds no token"),
        (SECRET, "line 1 must look like NAME:ROLE:SECRET"),
        (f"\na:{SECRET}:operator", "line 2: the role must be one of agent, worker, poller, operator, viewer"),
        *((f"a:agent@{apps}:{SECRET}", "line 1: after @ come the apps") for apps in ("", "a+", "50%", "%ff", "%0A")),
        (f"a:agent@{'x' * 201}:{SECRET}", "line 1: after @ come the apps"),
        (f"a:agent@team:one:{SECRET}", "write a colon as %3A"),
        ("a:operator:short", "line 1: the secret must be 16"),
        ("a:operator:sha256:0123456789abcdef0123", "line 1: the secret must be 16"),
        (f"a:viewer:{SECRET}\nb:operator:{SECRET}", "line 2 has the same secret as"),
    ],
)
def test_a_mistake_names_its_line_and_never_the_secret(tmp_path, text, problem):
    (tmp_path / "tokens").write_text(text)
    with pytest.raises(InvalidInput, match=problem) as caught:
        load_tokens(tmp_path / "tokens")
    assert SECRET not in str(caught.value)


def test_adding_a_token_leaves_any_other_file_alone(tmp_path):
    (tmp_path / "notes").write_text("not tokens")
    with pytest.raises(InvalidInput, match="line 1"):
        add_token(tmp_path / "notes", "ci", Role.AGENT)
    with pytest.raises(InvalidInput, match="colon"):
        add_token(tmp_path / "tokens", "a:operator", Role.AGENT)
    assert (tmp_path / "notes").read_text() == "not tokens"
