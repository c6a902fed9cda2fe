import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rollback_ledger import InvalidInput, Refusal, UnknownRun
from rollback_ledger.casework import Casework, find_case
from rollback_ledger.cli.common import connect
from tests.support.helpdesk import outcome
from tests.support.inside import queries_of
from tests.support.queue import STUCK, open_desk
from tests.support.waiting import PATIENCE, until


def test_each_act_records_who_and_when(url):
    with open_desk(url) as desk:
        case_id, ana, ben = desk.shipped("hire"), desk.person("ana"), desk.person("ben")
        assert ana.claim(case_id).claimed_by == "ana"
        assert [(note.by, note.note) for note in ben.comment(case_id, "It is at the depot").comments] == [
            ("ben", "It is at the depot")
        ]
        assert ana.release(case_id).status == "open"
        case = ben.resolve(case_id, "Intercepted")
        assert (case.status, case.outcome, case.closed_by, case.note) == ("closed", "compensated", "ben", "Intercepted")

        acts = [change.event for change in queries_of(desk.client).timeline("hire")][-4:]
        assert [(event.type.removeprefix("rollback.case."), event.data.by) for event in acts] == [
            ("claimed", "ana"),
            ("commented", "ben"),
            ("released", "ana"),
            ("resolved", "ben"),
        ]
        assert case.opened_at <= acts[0].time <= acts[-1].time == case.closed_at
        assert (outcome(desk.ledger, "hire"), desk.ledger.report("hire").status) == (
            ["compensated/irreversible"],
            "resolved",
        )
        assert desk.ledger.cases() == []


def test_of_two_people_who_claim_at_once_one_wins_and_the_other_is_told_who(url):
    with open_desk(url) as desk, connect(url) as elsewhere, ThreadPoolExecutor(2) as pool:
        people = [desk.person("ana"), Casework(elsewhere, "ben")]
        together = threading.Barrier(2)

        def claim(person, case_id):
            together.wait(PATIENCE)
            try:
                return person.claim(case_id).claimed_by
            except Refusal as refusal:
                return str(refusal)

        for number in range(5):
            case_id = desk.shipped(f"hire-{number}")
            answers = set(pool.map(claim, people, [case_id] * 2))
            winner = find_case(desk.client, case_id).claimed_by
            assert answers == {winner, f"Case {case_id} was not claimed: {winner} has claimed the case."}


def test_a_claim_keeps_others_out_until_it_is_released_by_force(url):
    with open_desk(url) as desk:
        case_id, ana, ben = desk.shipped("hire"), desk.person("ana"), desk.person("ben")
        ana.claim(case_id)
        for act in (
            lambda: ben.resolve(case_id, "done"),
            lambda: ben.waive(case_id, "no"),
            lambda: ben.release(case_id),
        ):
            with pytest.raises(Refusal, match="ana has claimed"):
                act()
        ben.release(case_id, force=True)
        assert ben.waive(case_id, "They may keep it").outcome == "waived"
        with pytest.raises(Refusal, match="closed: it was waived by ben"):
            ana.resolve(case_id, "done")
        assert outcome(desk.ledger, "hire") == ["waived/irreversible"]


@pytest.mark.parametrize("real_state", ["reversed", "applied"])
def test_a_resolved_case_is_probed_again_and_the_read_stands_beside_the_answer(url, real_state):
    with open_desk(url, **STUCK) as desk:
        case_id = desk.stuck("hire")
        if real_state == "reversed":
            desk.app.policies.clear()
        resolved_at = desk.person("ana").resolve(case_id, "Removed it in the portal").closed_at
        until(lambda: find_case(desk.client, case_id).observed.time > resolved_at)
        case = find_case(desk.client, case_id)
        assert (case.outcome, case.observed.outcome) == ("compensated", real_state)
        assert outcome(desk.ledger, "hire") == ["compensated/undo_failed"]


def test_a_retry_reopens_the_case_until_it_earns_reversed(url):
    with open_desk(url, **STUCK) as desk:
        case_id, ana = desk.stuck("hire"), desk.person("ana")
        first = find_case(desk.client, case_id)
        ana.retry(case_id)
        assert outcome(desk.ledger, "hire") == ["needs_human/undo_failed"]
        assert find_case(desk.client, case_id).opened_at > first.opened_at

        desk.app.policies.clear()
        ana.retry(case_id)
        assert (outcome(desk.ledger, "hire"), desk.ledger.report("hire").status) == (["reversed"], "rolled_back")


def test_a_true_side_effect_cannot_be_retried(url):
    with open_desk(url) as desk:
        case_id = desk.shipped("hire")
        with pytest.raises(Refusal, match="a true side effect has no undo"):
            desk.person("ana").retry(case_id)
        assert (outcome(desk.ledger, "hire"), desk.app.parcels) == (["needs_human/irreversible"], ["1 Main St"])


def test_cases_sort_by_due_time_and_become_overdue(url):
    with open_desk(url, **STUCK, respond_within=0.2) as desk:
        older, newer, urgent = desk.shipped("z"), desk.shipped("a"), desk.stuck("m")
        until(lambda: desk.ledger.cases()[0].overdue)
        cases = desk.ledger.cases()
        assert [(case.id, case.overdue) for case in cases] == [(urgent, True), (older, False), (newer, False)]
        assert (cases[0].due_at - cases[0].opened_at).total_seconds() == pytest.approx(0.2, abs=1e-3)


def test_an_answer_needs_words_and_a_case(url):
    with open_desk(url) as desk:
        case_id, ana = desk.shipped("hire"), desk.person("ana")
        with pytest.raises(InvalidInput, match="reason is empty"):
            ana.waive(case_id, " \n")
        with pytest.raises(UnknownRun, match="no case 'hire:2'"):
            ana.claim("hire:2")
        assert find_case(desk.client, case_id).revision == 1
