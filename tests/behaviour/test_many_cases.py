"""One act on many cases."""

import pytest

from rollback_ledger import Catalog, InvalidInput, Ledger, LedgerUnavailable
from rollback_ledger.casework import Act, find_case, opening
from rollback_ledger.casework.many import MAX_CASES_AT_ONCE, act_on_many
from rollback_ledger.cli.common import connect
from rollback_producers.pending import Pending
from tests.support.helpdesk import outcome
from tests.support.queue import STUCK, open_desk


def results(client, act, ids, note="One note."):
    return [str(each.result) for each in act_on_many(client, "ana", act, dict.fromkeys(ids), note)]


def test_each_case_gets_its_own_result(url):
    with open_desk(url, **STUCK) as desk:
        stuck, shipped, taken, closed = desk.stuck("a"), *map(desk.shipped, "bcd")
        desk.person("ben").claim(taken)
        desk.person("ben").waive(closed, "Cheap.")
        ids = [stuck, shipped, taken, closed, "a:2", "nobody:1", "a:99999", "not an id"]
        rest = ["claimed_by_another", "already_closed", *["unknown"] * 4]
        assert results(desk.client, Act.CLAIM, ids) == ["done", "done", *rest]
        assert results(desk.client, Act.RETRY, ids) == ["done", "nothing_to_retry", *rest]
        assert outcome(desk.ledger, "a") == ["needs_human/undo_failed"]
        assert results(desk.client, Act.WAIVE, ids, "They may stay.") == ["done", "done", *rest]
        case = find_case(desk.client, stuck)
        assert (case.note, [comment.note for comment in case.comments]) == ("They may stay.", ["One note."] * 2)
        assert results(desk.client, Act.REOPEN, ids[:4]) == ["done", "done", "refused", "done"]


def test_a_case_that_has_opened_again_since_it_was_shown_is_left_alone(sqlite_url):
    with open_desk(sqlite_url) as desk:
        ids = [desk.shipped("a"), desk.shipped("b")]
        seen = {case.id: opening(case.opened_at) for case in desk.ledger.cases()}
        desk.person("ben").waive(ids[1], "Cheap.")
        desk.person("ben").reopen(ids[1], "It is not.")
        done = act_on_many(desk.client, "ana", Act.WAIVE, seen, "Cheap.")
        assert [each.result for each in done] == ["done", "opened_since"]
        assert [case.id for case in desk.ledger.cases()] == ids[1:]


def test_bad_input_changes_nothing_and_a_lost_answer_is_not_called_done(sqlite_url, monkeypatch):
    with open_desk(sqlite_url) as desk:
        ids = [desk.shipped("a"), desk.shipped("b")]
        for many, note, cause in [
            ([], " ", "is empty"),
            ([], "x" * 4001, "4,001"),
            (range(MAX_CASES_AT_ONCE), "", "5,000"),
        ]:
            with pytest.raises(InvalidInput, match=cause):
                results(desk.client, Act.RESOLVE, [*ids, *map(str, many)], note)
        assert len(desk.ledger.cases()) == 2

        append, lost = desk.client.log.append, Pending()
        lost.set_exception(LedgerUnavailable("The log is away."))
        monkeypatch.setattr(desk.client.log, "append", lambda event: lost if event.subject == "b" else append(event))
        assert results(desk.client, Act.WAIVE, ids) == ["done", "unanswered"]


def test_retries_on_one_resource_do_not_get_in_each_others_way(url, monkeypatch):
    catalog, file, locked = Catalog("editor"), ["original"], [True]

    def put_back(step):
        if locked:
            raise PermissionError("locked")
        file[0] = step.result

    @catalog.file_state(undo=put_back, resource=lambda text: "file", attempts=1)
    def write(text: str) -> str:
        before, file[0] = file[0], text
        return before

    runs = ["c", "a", "e", "b", "d"]
    with Ledger(catalog, url) as ledger, connect(url) as client:
        for run_id in runs:
            with ledger.run(run_id):
                write(f"{run_id}1")
                write(f"{run_id}2")
        for run_id in runs:
            ledger.rollback(run_id)
            outcome(ledger, run_id)
        locked.clear()
        append = client.log.append

        def append_and_let_the_worker_go_first(event):
            (receipt := append(event)).result()
            outcome(ledger, event.subject)
            return receipt

        monkeypatch.setattr(client.log, "append", append_and_let_the_worker_go_first)
        ids = [case.id for case in ledger.cases()]
        assert results(client, Act.RETRY, ids) == ["done"] * 10
        assert [outcome(ledger, run_id) for run_id in runs] == [["reversed"] * 2] * 5
        assert file == ["original"]
