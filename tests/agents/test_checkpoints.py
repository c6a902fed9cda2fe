"""Going back to one of LangGraph's checkpoints, with the world and without it."""

import threading
from contextlib import suppress

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from rollback_ledger import InvalidInput, Ledger, NotRolledBack, Refusal
from rollback_ledger.integrations.langchain import with_rollback
from rollback_ledger.tools import Invocation
from rollback_ledger.tools.model_savepoints import REWIND, SAVEPOINT
from tests.agents.chats import BareGraph, LangChainChat, listed_under
from tests.agents.office import SHIP, WELCOME, ModelDown, run_ids
from tests.support.waiting import PATIENCE

GO = {"messages": ["go"]}


def audit(line):
    return "write_audit", {"line": line}


@pytest.fixture
def chat(office):
    return LangChainChat(office.tools)


def before(chat, ledger, wanted):
    """The checkpoint at which the model was about to ask for that call."""
    for state in reversed(list(chat.agent(ledger).graph.get_state_history(chat.thread))):
        calls = [call for one in state.values.get("messages", ()) for call in getattr(one, "tool_calls", ())]
        if wanted in [(call["name"], call["args"]) for call in calls]:
            return state.parent_config
    raise AssertionError(wanted)


@pytest.mark.parametrize("kind", [LangChainChat, BareGraph])
async def test_later_turns_are_undone_newest_first_and_the_thread_goes_on_from_there(kind, office, ledger):
    chat = kind(office.tools)
    await chat.say(ledger, [[audit("a")], [audit("b"), audit("c")]])
    await chat.say(ledger)
    await chat.say(ledger, [[audit("d")]])
    checkpoint, agent = before(chat, ledger, audit("b")), chat.agent(ledger, [[audit("e")]])

    reports = await agent.rollback_to_async(checkpoint)
    assert office.lines == ["a"]
    await agent.ainvoke(None, checkpoint)

    assert [(one.run_id, len(one.steps)) for one in reports] == [(chat.run_ids[1], 1), (chat.run_ids[0], 2)]
    assert [len(ledger.report(run_id).savepoints) for run_id in run_ids(ledger)] == [2, 1, 1]
    assert (office.lines, listed_under("Undone", chat.notice)) == (["a", "e"], ["write_audit"] * 3)


def test_it_can_go_back_again_and_further(chat, office, ledger):
    agent = chat.agent(ledger, [[audit("a")], [audit("b")]])
    agent.invoke(GO, chat.thread)

    for line, left in (("b", ["a"]), ("b", ["a"]), ("a", []), ("b", [])):
        agent.rollback_to(before(chat, ledger, audit(line)))
        assert office.lines == left


def test_what_cannot_be_undone_raises_every_time_and_holds_up_nothing_older(chat, office, ledger):
    chat.agent(ledger, [[audit("a")]], "first").invoke(GO, chat.thread)
    (agent := chat.agent(ledger, [[SHIP]])).invoke(GO, chat.thread)
    checkpoint = before(chat, ledger, audit("a"))

    for _ in range(2):
        with pytest.raises(NotRolledBack, match="Intercept TRK-1"):
            agent.rollback_to(checkpoint)

    assert office.lines == []
    with pytest.raises(Refusal):
        agent.invoke(None, checkpoint)


def test_an_undo_that_takes_too_long_raises_and_older_runs_wait(chat, office, ledger):
    release = threading.Event()
    office.tags.tag("page_someone", "file_state", undo=lambda step: release.wait(PATIENCE))
    chat.agent(ledger, [[audit("a")]], "first").invoke(GO, chat.thread)
    (agent := chat.agent(ledger, [[("page_someone", {"who": "x"})]])).invoke(GO, chat.thread)

    with pytest.raises(NotRolledBack, match=f"Left standing: what run {chat.run_ids[0]} did"):
        agent.rollback_to(before(chat, ledger, audit("a")), timeout=0)
    assert office.lines == ["a"]
    release.set()
    agent.rollback_to(before(chat, ledger, audit("a")))

    assert office.lines == []


def test_a_paused_run_is_rewound_and_can_still_be_resumed(chat, office, ledger):
    agent = chat.agent(ledger, [[audit("a")], [WELCOME, audit("b")]], interrupt_after=["tools"])
    agent.invoke(GO, chat.thread)
    agent.invoke(None, chat.thread)
    checkpoint = before(chat, ledger, WELCOME)

    agent.rollback_to(checkpoint)
    assert (office.lines, ledger.report(chat.run_ids[0]).status) == (["a"], "paused")
    agent.invoke(None, checkpoint)

    assert (office.mails, ledger.report(chat.run_ids[0]).status) == ([], "completed")


def test_a_failed_turn_cannot_be_replayed_from_its_middle_but_can_from_its_start(chat, office, ledger):
    with suppress(ModelDown):
        chat.agent(ledger, [[audit("a")], [audit("b")], ModelDown()]).invoke(GO, chat.thread)
    agent, middle, start = chat.agent(ledger), before(chat, ledger, audit("b")), before(chat, ledger, audit("a"))

    agent.rollback_to(middle)
    with pytest.raises(Refusal):
        agent.invoke(None, middle)
    agent.rollback_to(start)

    assert (agent.invoke(None, start)["messages"][-1].text, office.lines) == ("done", [])


def test_steps_after_the_models_own_rewind_are_found(chat, office, ledger):
    own = [(SAVEPOINT, {"name": "x"})], [(REWIND, {"name": "x"})]
    (agent := chat.agent(ledger, [own[0], [audit("a")], own[1], [audit("b")]])).invoke(GO, chat.thread)

    agent.rollback_to(before(chat, ledger, audit("a")))

    assert office.lines == []


@pytest.mark.parametrize("way", ["new input", "update_state"])
async def test_plain_time_travel_undoes_nothing_and_the_model_is_told_what_stands(way, chat, office, ledger):
    await chat.say(ledger, [[audit("a")]])
    await chat.say(ledger, [[SHIP]])
    agent, checkpoint = chat.agent(ledger), before(chat, ledger, SHIP)

    if way == "update_state":
        agent.graph.update_state(checkpoint, GO)
    agent.invoke(GO, checkpoint if way == "new input" else chat.thread)
    first = chat.notice
    await chat.say(ledger)

    assert listed_under("Done, and still", first) == ["ship_laptop"]
    assert (chat.notice, office.lines) == (first, ["a"])


def test_a_joined_run_goes_back_from_inside_but_never_past_anothers_step(chat, office, ledger):
    with ledger.run():
        (agent := chat.agent(ledger, [[audit("a")], [audit("b")]])).invoke(GO, chat.thread)
        agent.rollback_to(before(chat, ledger, audit("b")))
        with Invocation(ledger) as program:
            program.call(*audit("own"), lambda: office.lines.append("own"))

    with pytest.raises(Refusal, match="is not this thread's"):
        agent.rollback_to(before(chat, ledger, audit("a")))
    assert office.lines == ["a", "own"]


@pytest.mark.parametrize("where", ["the run", "a child", "an independent run"])
def test_actions_that_a_node_calls_itself_go_back_too(where, office, ledger):
    @office.tags.file_state(undo=lambda step: office.lines.remove(step.args["line"]))
    def note(line):
        office.lines.append(line)

    def second(state):
        if where == "the run":
            return note("b")
        with ledger.run(parent=run.handle if where == "a child" else None):
            return note("b")

    graph = StateGraph(MessagesState).add_sequence([("first", lambda state: note("a")), second])
    agent = with_rollback(graph.add_edge(START, "first").compile(InMemorySaver()), ledger)
    thread = {"configurable": {"thread_id": 7}}
    with ledger.run() as run:
        agent.invoke(GO, thread)
    [checkpoint] = [one.config for one in agent.graph.get_state_history(thread) if one.next == ("second",)]

    if where == "an independent run":
        with pytest.raises(NotRolledBack, match="independent"):
            agent.rollback_to(checkpoint)
    else:
        agent.rollback_to(checkpoint)
        assert office.lines == ["a"]


def test_a_config_that_names_no_checkpoint_of_the_thread_is_refused(chat, office, ledger):
    (agent := chat.agent(ledger, [[audit("a")]])).invoke(GO, chat.thread)

    with pytest.raises(InvalidInput, match="get_state_history"):
        agent.rollback_to(chat.thread)
    with pytest.raises(Refusal, match="no checkpoint"):
        agent.rollback_to({"configurable": {"thread_id": chat.id, "checkpoint_id": "0"}})
    assert office.lines == ["a"]


def test_it_does_not_go_back_past_turns_whose_steps_it_cannot_find(chat, office, ledger):
    (agent := chat.agent(ledger, [[audit("a")]], "first")).invoke(GO, chat.thread)
    chat.agent(ledger, [[audit("b")]], name="renamed").invoke(GO, chat.thread)

    with pytest.raises(Refusal, match="another graph"):
        agent.rollback_to(before(chat, ledger, audit("a")))
    assert office.lines == ["a", "b"]


async def test_going_back_and_its_notice_work_on_every_transport(chat, office, url):
    async with Ledger(office.tags, url) as ledger:
        await chat.say(ledger, [[audit("a")], [audit("b")]])
        await chat.agent(ledger).rollback_to_async(before(chat, ledger, audit("b")))
        await chat.say(ledger)

    assert (office.lines, listed_under("Undone", chat.notice)) == (["a"], ["write_audit"])
