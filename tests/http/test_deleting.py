"""A deletion is `reversed` only if all of it comes back under its own id. The API is simulated."""

import pytest

from rollback_ledger import NotApproved
from rollback_ledger.connectors.http import HttpResource
from rollback_ledger.testing import MemoryLedger
from tests.http.support import ADA, lose_the_answer, verdicts


def delete(s):
    return lambda: s.customers.delete(7)


def is_deleted(record):
    return record.get("deleted")


def test_by_default_it_is_a_true_side_effect_that_keeps_the_record(scene):
    s = scene()
    (step,) = s.undone(delete(s)).steps
    assert (step.reversibility, step.reason, step.args["held"]["record"]) == ("true_side_effect", "irreversible", ADA)
    assert "only under a new id" in step.next_steps[0]
    assert str(ADA) in step.next_steps[1]
    assert s.api.writes == [("DELETE", "/v1/customers/7")]


def test_the_record_is_kept_when_the_answer_is_lost(scene):
    s = scene()
    s.around("DELETE", after=lose_the_answer)
    _, report = s.failed(delete(s))
    assert (verdicts(report), report.steps[0].args["held"]["record"]) == (["irreversible"], ADA)


def test_it_is_asked_about_beforehand(scene):
    s = scene()
    with MemoryLedger(s.actions, approve=lambda step: False) as ledger, ledger.run(), pytest.raises(NotApproved):
        s.customers.delete(7)
    assert s.ada == ADA


def test_it_can_be_deferred(scene):
    s = scene()
    with s.ledger.run() as run:
        run.defer(s.customers.delete, 7)
        assert s.ada == ADA
    assert (s.ada, s.ledger.report(run.id).steps[0].result["record"]) == (None, ADA)


def test_it_does_not_delete_more_than_it_kept(scene):
    s = scene()
    s.around("DELETE", before=lambda: s.api.edit("/customers/7", note="new"))
    error, report = s.failed(delete(s))
    assert (error.status, verdicts(report), s.ada) == (412, ["not_applied"], ADA | {"note": "new"})


def test_it_comes_back_by_post_where_the_server_takes_the_id(scene):
    s = scene({"takes_posted_ids": True, "lag": 3}, undo_delete_by="POST")
    assert (verdicts(s.undone(delete(s))), s.api.records) == (["reversed"], {"/customers/7": ADA})


def test_a_new_id_is_not_reversed_and_only_one_copy_is_made(scene):
    s = scene(undo_delete_by="POST")
    (step,) = s.undone(delete(s)).steps
    assert (step.status, "the new id 100" in step.detail) == ("needs_human", True)
    assert list(s.api.records) == ["/customers/100"]


def test_a_post_that_may_have_made_a_copy_is_not_repeated(scene):
    s = scene(undo_delete_by="POST")
    report = s.undone(delete(s), lambda: s.around("POST", after=lose_the_answer))
    assert (report.status, list(s.api.records)) == ("needs_human", ["/customers/100"])


def test_a_server_that_will_not_take_it_back_leaves_a_person_the_record(scene):
    s = scene(undo_delete_by="PUT")
    (step,) = s.undone(delete(s), lambda: s.answer("PUT", 404)).steps
    assert step.status == "needs_human"
    assert ADA.items() <= step.values.before.items()


def test_a_record_that_comes_back_different_is_a_case(scene):
    s = scene({"tidy": lambda record: record | {"uid": "new"}}, undo_delete_by="PUT")
    s.api.seed("/customers/7", **ADA, uid="old")
    (step,) = s.undone(delete(s)).steps
    assert (step.status, "in: uid" in step.detail) == ("needs_human", True)


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("has_orders", [True, False])
def test_children_make_it_a_true_side_effect(scene, named, has_orders):
    s = scene(undo_delete_by="PUT", children=["/customers/{id}/orders"] if named else [])
    if not named:
        HttpResource(s.actions, s.client, "/customers/{customer}/orders/{id}")
    if has_orders:
        s.api.seed("/customers/7/orders/1", total=5)
    (step,) = s.undone(delete(s)).steps
    if has_orders:
        assert (step.reason, s.api.records) == ("irreversible", {})
        assert step.args["held"]["beneath"]["http://api.test/v1/customers/7/orders"]["items"] == [{"total": 5}]
    else:
        assert (step.status, s.ada) == ("reversed", ADA)


@pytest.mark.parametrize("status", [403, 404, 405])
@pytest.mark.parametrize("named", [True, False])
def test_children_that_cannot_be_listed_may_be_there(scene, status, named):
    s = scene(undo_delete_by="PUT", children=["/customers/{id}/orders"] if named else [])
    if not named:
        HttpResource(s.actions, s.client, "/customers/{customer}/orders/{id}")
    s.answer("GET", status, path="/orders")
    assert verdicts(s.undone(delete(s))) == ["irreversible"]


@pytest.mark.parametrize("method", ["PUT", "PATCH"])
def test_a_soft_delete(scene, method):
    s = scene({"soft_deletes": True}, gone_if=is_deleted, undo_delete_by=method)
    report = s.undone(lambda: (s.customers.create({"name": "Bo"}), s.customers.delete(7)))
    assert (verdicts(report), s.ada, s.api.records["/customers/100"]["deleted"]) == (["reversed"] * 2, ADA, True)


def test_a_soft_delete_whose_mark_is_an_ignored_field(scene):
    s = scene({"soft_deletes": True}, gone_if=is_deleted, undo_delete_by="PATCH", ignore=["del*"])
    assert (verdicts(s.undone(delete(s))), s.ada) == (["reversed"], ADA)


def test_a_soft_delete_that_was_not_declared_is_a_case_that_says_so(scene):
    s = scene({"soft_deletes": True})
    (step,) = s.undone(lambda: s.customers.create({"name": "Bo"})).steps
    assert (step.status, "`gone_if=`" in " ".join(step.next_steps)) == ("needs_human", True)


def test_an_update_that_marks_it_as_deleted_is_undone(scene):
    s = scene(gone_if=is_deleted)
    assert (verdicts(s.undone(lambda: s.customers.update(7, {"deleted": True}))), s.ada) == (["reversed"], ADA)
