"""Snapshots without `expect`, `ignore`, `independent` and lost results, in tags and in policy files."""

import json
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from rollback_ledger import Seen
from rollback_ledger.review.entries import tags_of
from rollback_ledger.testing import MemoryLedger, VirtualClock
from rollback_ledger.tools import Invocation, ToolCatalog, ToolRefused, load_policy

POLICY = """
app = "wiki"

[tools.put]
class = "stateful_external"
snapshot = { tool = "get" }
restore = { tool = "put", args = { text = "{before}" } }
resource = "the page"
Ignore = "updated_at"
Independent = true
"""
OLD, NEW = '{ "title":"old",\r\n "updated_at": 1 }', '{"title": "new", "updated_at": 2}'


def outcomes(ledger, run):
    ledger.rollback(run.id)
    return [step.reason or step.status for step in ledger.wait(run.id).steps]


def test_a_tag_learns_the_effect_from_a_system_that_lags_and_stamps_its_writes():
    clock, stamps, writes = VirtualClock(), count(1), [(0, {"name": "old", "etag": 0})]

    def write(name):
        writes.append((clock.now() + 4, {"name": name, "etag": next(stamps)}))

    def read(step):
        return next(record for shown_at, record in reversed(writes) if shown_at <= clock.now())

    tools = ToolCatalog("devices")
    tools.tag("re*", "stateful_external", snapshot=read, restore=lambda step: write(step.before["name"]), ignore="etag")
    with MemoryLedger(tools, clock=clock) as ledger:
        with Invocation(ledger) as invocation:
            invocation.call("rename", {"name": "new"}, lambda: write("new"))
        assert outcomes(ledger, invocation.run) == ["reversed"]
    assert read(None) == {"name": "old", "etag": 2}


@pytest.mark.parametrize(("independent", "undo_times"), [(True, 1), (False, 3)])
def test_independent_calls_are_undone_side_by_side(independent, undo_times):
    tools, clock, members, times = ToolCatalog("groups"), VirtualClock(), set(), set()

    def remove(step):
        members.discard(step.args["user"])
        times.add(clock.now())

    def read(step):
        return Seen.APPLIED if step.args["user"] in members else Seen.REVERSED

    tools.tag("add", "stateful_external", reverse=remove, probe=read, independent=independent)
    with MemoryLedger(tools, clock=clock) as ledger:
        with Invocation(ledger) as invocation:
            for user in "abc":
                invocation.call("add", {"user": user}, lambda user=user: members.add(user))
        assert outcomes(ledger, invocation.run) == ["reversed"] * 3
    assert (members, len(times)) == (set(), undo_times)


class Wiki:
    """A server with one page, and the policy that tags it."""

    def __init__(self, text, policy=POLICY, *, structured=False):
        self.text, self._structured = text, structured
        self.adopt(policy)

    def adopt(self, policy):
        Path("policy.toml").write_text(policy)
        self.tools = load_policy("policy.toml")
        self.tools.server.connection = self._answer

    async def _answer(self, tool, args):
        self.text = json.loads(json.dumps(args)).get("text", self.text)
        structured = {"structuredContent": {"result": self.text}} if self._structured else {}
        return {"content": [{"type": "text", "text": self.text}], **structured}

    def put(self, ledger, text):
        with Invocation(ledger) as invocation:
            invocation.call("put", {"text": text}, lambda: setattr(self, "text", text))
        return invocation.run


@pytest.mark.parametrize("shape", ["%s", "[%s]"])
@pytest.mark.parametrize(
    ("policy", "structured"),
    [
        (POLICY, False),
        (POLICY + 'expect = { value = "{args[text]}" }', False),
        (POLICY.replace('"get"', '"get", field = "result"'), True),
    ],
    ids=["text", "expect", "field"],
)
def test_json_text_is_compared_by_its_fields_and_restored_to_the_character(policy, structured, shape):
    wiki = Wiki(shape % OLD, policy, structured=structured)
    with MemoryLedger(wiki.tools) as ledger:
        run = wiki.put(ledger, shape % NEW)
        wiki.text = wiki.text.replace("2", "3")
        assert outcomes(ledger, run) == ["reversed"]
    assert wiki.text == shape % OLD


@pytest.mark.parametrize(
    ("text", "ignore", "structured", "problem"),
    [
        ("old, updated at 1", "updated_at", False, "it is text, and not a JSON object"),
        (OLD, "updated_at", True, "inside the text of `result`"),
        (OLD, "result.updated_at", True, "inside the text of `result`"),
    ],
)
def test_an_ignore_that_could_not_work_refuses_the_call(text, ignore, structured, problem):
    wiki = Wiki(text, POLICY.replace("updated_at", ignore), structured=structured)
    with MemoryLedger(wiki.tools) as ledger, pytest.raises(ToolRefused, match=problem):
        wiki.put(ledger, NEW)
    assert wiki.text == text


@pytest.mark.parametrize("order", [1, -1])
def test_a_step_is_still_undone_after_its_policy_has_gained_or_lost_ignore(order):
    first, second = [POLICY, POLICY.replace("Ignore", "# Ignore")][::order]
    wiki = Wiki(OLD, first)
    with MemoryLedger(wiki.tools) as ledger:
        run, tags = wiki.put(ledger, NEW), wiki.tools.tags
        wiki.adopt(second)
        tags[:] = wiki.tools.tags
        assert (outcomes(ledger, run), wiki.text) == (["reversed"], OLD)


def test_the_lock_has_the_options_as_they_were_written():
    entry = tags_of(Wiki(OLD).tools).actions["put"]
    assert (entry.ignore, entry.independent) == (["updated_at"], True)


def lose_result(tools, effect):
    def create():
        effect()
        raise TimeoutError

    with MemoryLedger(tools) as ledger:
        with Invocation(ledger) as invocation, suppress(TimeoutError):
            invocation.call("create", {"id": 7}, create)
        return outcomes(ledger, invocation.run)


@pytest.mark.parametrize(
    ("find", "outcome", "left"),
    [
        (lambda step: step.result, "unconfirmed", {7}),
        (lambda step: step.args["id"] if step.in_doubt else step.result, "reversed", set()),
    ],
)
def test_a_tagged_probe_that_needs_a_lost_result_proves_nothing(find, outcome, left):
    tools, ids = ToolCatalog("tickets"), set()
    tools.tag(
        "create",
        "stateful_external",
        reverse=lambda step: ids.discard(find(step)),
        probe=lambda step: Seen.APPLIED if find(step) in ids else Seen.REVERSED,
        creates=True,
    )
    assert (lose_result(tools, lambda: ids.add(7)), ids) == ([outcome], left)


@pytest.mark.parametrize("happened", [True, False])
@pytest.mark.parametrize(("root", "outcome"), [("result", "unconfirmed"), ("args", "reversed")])
def test_a_policys_probe_goes_by_the_result_only_if_its_templates_do(root, outcome, happened):
    ids = []

    async def server(tool, args):
        if tool == "delete":
            ids.clear()
        return {"structuredContent": {"ids": ids}}

    Path("policy.toml").write_text(
        'app = "a"\n[tools.create]\nclass = "stateful_external"\ncreates = true\n'
        'reverse = {tool = "delete", args = {id = "{ROOT[id]}"}}\n[tools.create.probe]\ntool = "list"\nfield = "ids"\n'
        'applied = {contains = "{ROOT[id]}"}\nreversed = {lacks = "{ROOT[id]}"}'.replace("ROOT", root)
    )
    tools = load_policy("policy.toml")
    tools.server.connection = server
    assert lose_result(tools, lambda: happened and ids.append(7)) == [outcome]
    assert ids == [7] * (happened and root == "result")
