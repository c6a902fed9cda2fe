import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from rollback_ledger import InvalidInput, LedgerError, NotRolledBack, Subscription
from tests.support.inside import log_of
from tests.support.queue import open_desk
from tests.support.tools import ROOT, cli
from tests.support.waiting import PATIENCE, until


def take(subscription, count):
    return [subscription.receive(PATIENCE) for _ in range(count)]


def test_each_change_arrives_in_order_with_the_case_as_it_stood_then(url):
    with open_desk(url) as desk:
        case_id, ana = desk.shipped("hire"), desk.person("ana")
        ana.claim(case_id)
        with Subscription("tickets", url) as changes:
            deliveries = take(changes, 2)
            closed = ana.resolve(case_id, "Intercepted")
            deliveries += take(changes, 1)
            assert changes.receive(0) is None
    assert [(delivery.change, delivery.case.status) for delivery in deliveries] == [
        ("opened", "open"),
        ("claimed", "claimed"),
        ("closed", "closed"),
    ]
    assert deliveries[0].case.next_steps == ["Intercept TRK-1 on its way to 1 Main St."]
    assert (deliveries[2].case, deliveries[2].time) == (closed, closed.closed_at)
    assert len({delivery.id for delivery in deliveries}) == 3


def test_a_name_resumes_at_its_first_unacknowledged_change_even_after_a_rebuild(url):
    with open_desk(url) as desk:
        case_id, ana = desk.shipped("hire"), desk.person("ana")
        ana.claim(case_id)
        ana.release(case_id)
        with Subscription("tickets", url) as changes:
            opened, claimed, released = take(changes, 3)
            opened.ack()
            released.ack()
        with pytest.raises(LedgerError, match="will be delivered again"):
            claimed.ack()
        log_of(desk.client).rebuild()

        with Subscription("tickets", url) as changes:
            again = take(changes, 2)
            assert [delivery.id for delivery in again] == [claimed.id, released.id]
            for delivery in reversed(again):
                delivery.ack()
        ana.waive(case_id, "They may keep it")
        with Subscription("tickets", url) as changes, Subscription("audit", url) as other:
            assert changes.receive(PATIENCE).change == "closed"
            assert other.receive(PATIENCE).id == opened.id


def test_consumers_of_one_name_take_over_from_each_other_and_miss_nothing(url):
    with open_desk(url) as desk, Subscription("tickets", url) as first:
        wanted = {desk.shipped(f"hire-{number}") for number in range(8)}
        take(first, 2)
        with Subscription("tickets", url) as second:
            handled = set()

            def handle_what_second_has():
                if delivery := second.receive(0.1):
                    handled.add(delivery.case.id)
                    delivery.ack()
                return handled

            handle_what_second_has()
            first.close()
            until(lambda: handle_what_second_has() == wanted)


def test_a_record_that_is_not_a_case_stops_no_subscription(kafka, kafka_url):
    with closing(kafka.cluster.producer()) as producer:
        for value in (b"not json", None):
            producer.send(kafka.topics.human_compensation, key=b"hire:1", value=value).get(PATIENCE)
    with open_desk(kafka_url) as desk, Subscription("tickets", kafka_url) as changes:
        case_id = desk.shipped("hire")
        assert changes.receive(PATIENCE).case.id == case_id


async def test_async_consumers_lose_nothing_to_a_cancelled_wait(url):
    with open_desk(url) as desk:
        async with Subscription("tickets", url) as changes:
            waiting = asyncio.create_task(changes.receive_async())
            await asyncio.sleep(0)
            waiting.cancel()
            case_id = desk.shipped("hire")
            async for delivery in changes:
                assert (delivery.change, delivery.case.id) == ("opened", case_id)
                await delivery.ack_async()
                break
        desk.person("ana").claim(case_id)
        async with Subscription("tickets", url) as changes:
            assert (await changes.receive_async(PATIENCE)).change == "claimed"


def test_closing_ends_a_waiting_loop(url):
    with open_desk(url), ThreadPoolExecutor(1) as pool:
        with Subscription("tickets", url) as changes:
            loop = pool.submit(list, changes)
            until(loop.running)
        assert loop.result(PATIENCE) == []


def test_the_example_keeps_its_ticket_current_across_a_kill(sqlite_url, spawn, tmp_path):
    ticket = tmp_path / "tickets" / "a%2Fb%3A1.json"
    example = (sys.executable, ROOT / "examples" / "tickets.py", "--url", sqlite_url)
    with open_desk(sqlite_url) as desk:
        case_id = desk.shipped("a/b")
    process = spawn(*example)
    until(ticket.exists)
    process.kill()
    cli("cases", "waive", case_id, "--reason", "Keep it", "--url", sqlite_url)
    spawn(*example)
    until(lambda: json.loads(ticket.read_text())["outcome"] == "waived")


@pytest.mark.parametrize("name", ["", "../up", "two words", "x" * 101, "tickets\n", None])
def test_a_name_must_suit_a_file_and_a_consumer_group(name):
    with pytest.raises(InvalidInput, match="cannot name a subscription"):
        Subscription(name)


def test_a_case_in_a_rewound_part_is_delivered_while_its_run_goes_on(url):
    with open_desk(url) as desk, desk.ledger.run("hire") as run, Subscription("tickets", url) as changes:
        with pytest.raises(NotRolledBack), run.attempt():
            desk.app.ship_laptop("1 Main St")
            raise LookupError("out of stock")
        [delivery] = take(changes, 1)
    assert (delivery.change, delivery.case.id, delivery.case.failure) == (
        "opened",
        "hire:1",
        "LookupError: out of stock",
    )
