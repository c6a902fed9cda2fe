"""The tools with which a model sets a savepoint and goes back to it, in each framework and in the MCP proxy."""

import pytest

from rollback_ledger import Catalog, Ledger
from rollback_ledger.tools.model_savepoints import REWIND, SAVEPOINT
from tests.agents.chats import BareGraph, LangChainChat, OpenAIChat, PydanticChat, listed_under
from tests.agents.office import ASSIGN, AUDIT, SHIP, WELCOME, only_run, run_ids, steps
from tests.agents.proxying import bare_proxy, start_and_hold, text, users  # noqa: F401
from tests.support.waiting import PATIENCE

SAVE, BACK = (SAVEPOINT, {"name": "plan"}), (REWIND, {"name": "plan"})


@pytest.fixture(params=[LangChainChat, BareGraph, PydanticChat, OpenAIChat])
def chat(request, office):
    office.tags.strict = True
    return request.param(office.tools)


async def test_the_model_backs_out_of_a_plan_and_the_run_goes_on(chat, office, ledger):
    answers = await chat.say(ledger, [[ASSIGN], [SAVE, AUDIT, WELCOME], [BACK], [SHIP]])

    assert listed_under("Undone", answers[4]) == listed_under("Undone", chat.notice) == ["write_audit"]
    assert "has been dropped" in answers[4]
    assert (len(office.policies), office.lines, office.mails) == (1, [], [])
    assert (only_run(ledger).status, len(only_run(ledger).steps)) == ("completed", 4)


async def test_a_part_that_is_not_fully_undone_says_so(chat, ledger):
    answers = await chat.say(ledger, [[SAVE], [SHIP], [BACK]])

    assert answers[2].startswith("NOT everything since the savepoint 'plan' was undone.")
    assert "Intercept TRK-1." in answers[2]
    assert only_run(ledger).status == "needs_human"


async def test_mistakes_go_back_to_the_model_and_change_nothing(chat, office, ledger):
    async with ledger.run() as run:
        await run.savepoint_async("the program's")
        wrong = [[SAVE], [(SAVEPOINT, {"name": ""})], [(REWIND, {"name": "the program's"})]]
        answers = await chat.say(ledger, [[SAVE], [AUDIT], *wrong])

    assert "has been used" in answers[2]
    assert "one line of text" in answers[3]
    assert answers[4].endswith("Its savepoints are: 'plan'.")
    assert steps(only_run(ledger)) == [("write_audit", "applied")]


async def test_a_rewind_with_no_savepoint_starts_no_run(chat, ledger):
    [answer] = await chat.say(ledger, [[BACK]])

    assert (answer.startswith("Nothing was undone"), run_ids(ledger)) == (True, [])


async def test_among_parallel_calls_each_keeps_its_place_or_is_turned_down(chat, office, ledger):
    answers = await chat.say(ledger, [[SAVE], [AUDIT, (SAVEPOINT, {"name": "late"})], [BACK, ASSIGN]])

    if isinstance(chat, PydanticChat):
        assert (answers[2], office.lines) == ("The savepoint 'late' is set.", [])
    else:
        assert answers[2].startswith("No savepoint was set")
        assert (answers[3].startswith("Nothing was undone"), office.lines) == (True, ["new hire"])
    assert len(office.policies) == 1


def read_results(pipe, count):
    return [one["result"] for one in sorted((pipe.read() for _ in range(count)), key=lambda one: one["id"])]


def test_the_proxy_takes_savepoints_and_rewinds_in_the_order_of_arrival(bare):
    pipe = bare()
    hold = start_and_hold(pipe, "grant", {"user": 1})
    for call in (SAVE, ("grant", {"user": 2}), ("mail", {"user": 9}), BACK, ("grant", {"user": 3})):
        pipe.start(*call)
    hold.unlink()

    results = read_results(pipe, 6)
    finished = pipe.call("rollback_ledger_finish", {})

    assert listed_under("Undone", text(results[4])) == ["grant"]
    assert "has been dropped" in text(results[4])
    assert users() == ["1", "3"]
    assert [len(result["content"]) for result in (results[5], finished)] == [1, 1]
    assert pipe.call(REWIND, {"name": "plan"})["isError"]


@pytest.mark.parametrize("next_call", [("check", {"user": 1}), ("grant", {"user": 2})], ids=["read", "write"])
def test_the_proxys_next_result_tells_once_of_a_rollback_from_outside(bare, sqlite_url, next_call):
    pipe = bare()
    run_id = pipe.call("grant", {"user": 1})["_meta"]["rollback-ledger/run-id"]
    pipe.call("rollback_ledger_finish", {})
    with Ledger(Catalog("operator"), sqlite_url, worker=False) as operator:
        operator.rollback(run_id)
        operator.wait(run_id, PATIENCE)

    first, second = pipe.call(*next_call), pipe.call("check", {"user": 1})

    assert listed_under("Undone", first["content"][1]["text"]) == ["grant"]
    assert len(second["content"]) == 1
