import asyncio
import sys
from pathlib import Path

import pytest

from rollback_ledger import DeclarationError, Ledger, Seen, Step
from rollback_ledger.tools import Invocation, load_policy
from tests.agents.office import only_run, steps
from tests.support.tools import COMMAND, cli
from tests.support.waiting import PATIENCE

HANDLERS = """
from pathlib import Path
from rollback_ledger import Seen

def remove(step): Path(step.args["path"]).unlink(missing_ok=True)
def read(step): return Seen.APPLIED if Path(step.args["path"]).exists() else Seen.REVERSED
def is_get(method): return method == "GET"
"""
POLICY = """
app = "office"

[tools]
"list_*" = "read_only"

[tools."create_*"]
class = "stateful_external"
reverse = "office_handlers:remove"
probe = "office_handlers.py:read"
resource = "{args[path]}"
settle = 0

[[tools.http]]
class = "read_only"
when = "office_handlers:is_get"

[[tools.http]]
class = "true_side_effect"
next_steps = ["Ask Zoë."]
"""
PROBE = 'app = "a"\n[tools.t]\nclass = "stateful_external"\nreverse = {tool = "r"}\nprobe = {tool = "p", %s}'


@pytest.fixture(autouse=True)
def handlers(monkeypatch):
    Path("config").mkdir()
    Path("config/office_handlers.py").write_text(HANDLERS)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("office_handlers", None)


def load(text, encoding="utf-8"):
    Path("config/policy.toml").write_bytes(text.encode(encoding))
    return load_policy("config/policy.toml")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (POLICY, "utf-8"),
        (POLICY.replace("\n", "\r\n"), "utf-8-sig"),
        (POLICY.replace("\n", "\r\n"), "utf-16"),
        (POLICY, "cp1252"),
        (POLICY.replace("stateful_external", "stateful-external").replace("next_steps", "next-steps"), "utf-8"),
        (POLICY.replace("read_only", "Read Only").replace("class", "Class"), "utf-8"),
    ],
)
def test_a_policy_reads_the_same_however_it_was_saved(text, encoding):
    tags = load(text, encoding).tags

    assert [(tag.pattern, tag.kind, tag.when) for tag in tags] == [
        ("list_*", "read_only", None),
        ("create_*", "stateful_external", None),
        ("http", "read_only", "office_handlers:is_get"),
        ("http", "true_side_effect", None),
    ]
    assert tags[3].action.next_steps == ("Ask Zoë.",)


@pytest.mark.parametrize(
    ("old", "new", "entry", "message"),
    [
        ('"stateful_external"', '"stateful"', "[tools.'create_*']", "Did you mean stateful_external?"),
        ("settle", "setle", "[tools.'create_*']", "unknown key 'setle'. Did you mean settle?"),
        ("settle = 0", 'settle = "5s"', "[tools.'create_*']", "must be a number of seconds"),
        ("settle = 0", 'creates = "false"', "[tools.'create_*']", "must be true or false"),
        ("settle = 0", 'independent = "yes"', "[tools.'create_*']", "must be true or false"),
        ("settle = 0", "independant = true", "[tools.'create_*']", "Did you mean independent?"),
        ("settle = 0", "ignore = [1]", "[tools.'create_*']", "must be a list of strings"),
        ("settle = 0", 'ignore = "etag"', "[tools.'create_*']", "names fields of a snapshot"),
        ('"list_*"', '"*_user"', "[tools.'create_*']", "disagrees with '*_user', and both match 'create_user'"),
        (":remove", ":delete", "[tools.'create_*']", "in `reverse`: office_handlers has no function 'delete'"),
        ("office_handlers:remove", "nowhere:remove", "[tools.'create_*']", "Cannot import nowhere"),
        ("office_handlers:remove", "remove", "[tools.'create_*']", 'must be "module:function"'),
        ("probe =", "# probe =", "[tools.'create_*']", "it lacks `probe=`"),
        ("{args[path]}", "{path}", "[tools.'create_*']", "must start with args"),
        ("next_steps =", "# next_steps =", "[tools.http] number 2", "it lacks `next_steps=`"),
        ('class = "read_only"', "", "[tools.http] number 1", "it lacks `class`"),
        ('[tools."create_*"]', "[tools.files.create]", "[tools.files]", "Put the whole name in quotes"),
        ('app = "office"', "", "policy.toml:", "it lacks `app`"),
        ('app = "office"', 'app = "office"\nstrict = "no"', "policy.toml:", "must be true or false"),
        ('app = "office"', 'app = "office"\nserver = "node s.js"', "policy.toml:", "list of words"),
        ("[tools]", "[tool]", "policy.toml:", "Did you mean tools?"),
        ('"list_*"', "list_*", "policy.toml:", "line 5"),
    ],
)
def test_a_mistake_names_the_file_and_the_entry(old, new, entry, message):
    with pytest.raises(DeclarationError) as raised:
        load(POLICY.replace(old, new))

    assert str(raised.value).startswith("config/policy.toml")
    assert entry in str(raised.value) and message in str(raised.value)


def test_a_handler_is_never_taken_from_another_module_of_the_same_name():
    Path("config/json.py").write_text(HANDLERS)

    with pytest.raises(DeclarationError, match="another module is already called json"):
        load(POLICY.replace("office_handlers:remove", "json:loads"))


def test_the_command_reports_a_missing_policy_without_a_traceback():
    assert "absent.toml: the policy file cannot be read" in cli("worker", "absent.toml", expect=2).stderr


def test_a_separate_worker_undoes_what_a_policys_glob_tagged(spawn, sqlite_url):
    with Ledger(load(POLICY), sqlite_url, worker=False) as ledger:
        with Invocation(ledger) as invocation:
            invocation.call("create_user", {"path": "user"}, Path("user").touch)
        ledger.rollback(invocation.run.id)

        spawn(*COMMAND, "worker", "config/policy.toml", "--url", sqlite_url)

        ledger.wait(invocation.run.id, PATIENCE)
        assert (steps(only_run(ledger)), Path("user").exists()) == ([("create_user", "reversed")], False)


def answer(text, **fields):
    return {"content": [{"type": "text", "text": text}], **fields}


def probe(tests, result):
    """What a probe that is spelled out in a policy makes of one answer from a simulated server."""

    async def server(tool, args):
        return result

    tags = load(PROBE % tests)
    tags.server.connection = server
    return asyncio.run(tags.tags[0].action.probe(Step("r:1", "r", "t", {"id": 7}, "key")))


LISTED = 'field = "ids", applied = {contains = "{args[id]}"}, reversed = {lacks = "{args[id]}"}'
ROWS = 'applied = {contains = {id = "{args[id]}"}}, reversed = {lacks = {id = "{args[id]}"}}'
STATE = 'applied = {equals = "on"}, reversed = {error = "not found"}, changed = {equals = "off"}'


@pytest.mark.parametrize(
    ("tests", "result", "seen"),
    [
        (LISTED, answer('{"ids": [7]}'), Seen.APPLIED),
        (LISTED, answer("", structuredContent={"ids": [77]}), Seen.REVERSED),
        (STATE, answer("7 not found", isError=True), Seen.REVERSED),
        (ROWS, answer('[{"id": 7, "tags": []}]'), Seen.APPLIED),
        (ROWS, answer('[{"id": 8}]'), Seen.REVERSED),
        (STATE, answer("off"), Seen.CHANGED),
    ],
)
def test_a_probe_reads_the_answers_that_the_policy_describes(tests, result, seen):
    assert probe(tests, result) is seen


@pytest.mark.parametrize(
    ("tests", "result"),
    [
        (LISTED, answer('{"ids": []}', isError=True)),
        (LISTED, answer('{"other": []}')),
        (LISTED, answer('{"ids": null}')),
        (LISTED, answer('{"ids": ["7"]}')),
        (LISTED, answer('{"ids": [{"id": 7}]}')),
        (LISTED.removeprefix('field = "ids", '), answer('{"ids": [7]}')),
        (ROWS, answer('[{"key": 7}]')),
        (LISTED.replace("args", "result"), answer('{"ids": []}')),
        (STATE, answer("access denied", isError=True)),
        (STATE, answer("not found")),
        ('applied = {contains = "a"}, reversed = {contains = "b"}', answer("ab")),
    ],
)
def test_any_other_answer_is_no_reading(tests, result):
    with pytest.raises(Exception, match=r"fits|no field|no value|cannot look for"):
        probe(tests, result)


@pytest.mark.parametrize(
    ("tests", "message"),
    [
        ('applied = {equals = "on"}', "it lacks `reversed`"),
        ('applied = {equals = 1}, reversed = {error = ""}', "is empty"),
        ("applied = {equals = 1}, reversed = {is = 2}", "unknown test 'is'"),
        ('args = {id = "{id}"}, ' + STATE, "{id} must start with"),
    ],
)
def test_a_probe_that_could_not_work_is_refused(tests, message):
    with pytest.raises(DeclarationError, match=r"\[tools.t\]: in `probe`") as raised:
        load(PROBE % tests)

    assert message in str(raised.value)


def test_a_worker_without_the_server_leaves_its_steps_to_others():
    assert load(PROBE % STATE).find("t", "stateful_external") is None
    assert load('server = ["node"]\n' + PROBE % STATE).find("t", "stateful_external") is not None


def test_a_damaged_utf16_policy_is_not_read_as_a_code_page(tmp_path):
    file = tmp_path / "cut.toml"
    file.write_bytes('app = "helpdesk"'.encode("utf-16")[:-1])
    with pytest.raises(DeclarationError, match="not text in a known encoding"):
        load_policy(file)
