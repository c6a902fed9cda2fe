"""JSON records on the simulated API: what is put back, and when that is not enough."""

from decimal import Decimal
from itertools import count

import httpx
import pytest
from pydantic import SecretStr

from rollback_ledger.casework.acts import Casework
from rollback_ledger.connectors.http import HttpRefused, HttpResource
from tests.http.support import ADA, lose_the_answer, verdicts

SERVERS = [
    {"etags": etags, "answers_with_record": answers, "lag": lag, "flips": flips}
    for etags in ("strong", "weak", "useless", "weakened", None)
    for answers in (True, False)
    for lag, flips in ((0, False), (3, False), (3, True))
]


def stamping():
    stamps = count(1)
    return lambda record: record | {"updated_at": next(stamps)}


@pytest.mark.parametrize("habits", SERVERS, ids=lambda habits: "-".join(map(str, habits.values())))
def test_writes_that_follow_each_other_at_once_are_all_undone(scene, habits):
    s = scene(habits, undo_delete_by="PUT")

    def work():
        new = s.customers.create({"name": "Bo"})["id"]
        s.customers.update(new, {"plan": "pro"})
        s.customers.update(7, {"plan": "pro", "note": "upgraded"})
        s.customers.update(7, {"plan": "team"})
        s.customers.delete(7)

    s.do(work)
    assert s.api.records == {"/customers/100": {"id": 100, "name": "Bo", "plan": "pro"}}
    assert verdicts(s.roll_back()) == ["reversed"] * 5
    assert s.api.records == {"/customers/7": ADA}


@pytest.mark.parametrize("lag", [0, 3])
@pytest.mark.parametrize("habits", [{}, {"etags": None}, {"answers_with_record": False}])
def test_what_the_server_fills_in_or_tidies_is_still_ours(scene, habits, lag):
    def tidy(record):
        return {"plan": "free"} | record | {"name": record["name"].title()}

    s = scene({"tidy": tidy, "lag": lag} | habits)
    report = s.undone(lambda: (s.customers.create({"name": "bo"}), s.customers.update(7, {"name": "ada l"})))
    assert report.status == "rolled_back"
    assert s.api.records == {"/customers/7": ADA}


def test_the_result_has_the_id_and_the_record(scene):
    s = scene()
    s.do(lambda: s.customers.create({"name": "Bo"}))
    assert (s.result["id"], s.result["record"], s.result["changed"]) == (100, {"id": 100, "name": "Bo"}, True)


@pytest.mark.parametrize(
    ("habits", "declared"),
    [({}, {}), ({}, {"update_by": "PUT"}), ({"merges": False}, {"undo_update_by": "PUT"})],
)
def test_an_added_field_is_removed_again(scene, habits, declared):
    s = scene(habits, **declared)
    assert verdicts(s.undone(lambda: s.customers.update(7, ADA | {"note": "new"}))) == ["reversed"]
    assert s.ada == ADA


@pytest.mark.parametrize("merges", [True, False])
def test_a_nested_object_comes_back_exactly(scene, merges):
    s = scene({"merges": merges})
    before = ADA | {"address": {"city": "Oslo", "zip": "0150", "flat": None}}
    s.api.seed("/customers/7", **before)
    assert verdicts(s.undone(lambda: s.customers.update(7, {"address": {"city": "Bergen", "floor": 2}}))) == [
        "reversed"
    ]
    assert s.ada == before


@pytest.mark.parametrize(("merges", "before"), [(True, ADA | {"note": None}), (False, ADA)])
def test_null_is_not_taken_for_absent(scene, merges, before):
    s = scene({"merges": merges})
    s.api.seed("/customers/7", **before)
    (step,) = s.undone(lambda: s.customers.update(7, {"note": "new"})).steps
    assert step.status == "needs_human"
    assert "null and absent on this server, for: note" in step.detail
    assert s.ada.get("note") is None


def test_a_null_comes_back_by_put(scene):
    s = scene(undo_update_by="PUT")
    s.api.seed("/customers/7", **ADA, note=None)
    assert verdicts(s.undone(lambda: s.customers.update(7, {"note": "new"}))) == ["reversed"]
    assert s.ada == ADA | {"note": None}


@pytest.mark.parametrize("update_by", ["PATCH", "PUT"])
def test_a_field_that_the_server_sets_gets_a_case_that_names_it(scene, update_by):
    s = scene({"tidy": stamping()}, update_by=update_by)
    s.api.seed("/customers/7", **ADA, updated_at=0)
    (step,) = s.undone(lambda: s.customers.update(7, ADA | {"plan": "pro"})).steps
    assert step.status == "needs_human"
    assert "in: updated_at. If the server sets those fields itself, name them in `ignore=`" in step.detail
    assert s.ada["plan"] == "free"


@pytest.mark.parametrize("update_by", ["PATCH", "PUT"])
def test_a_version_that_is_ignored_is_sent_as_it_stands_now(scene, update_by):
    def tidy(record):
        assert record["version"] == s.ada["version"]
        return record | {"version": record["version"] + 1}

    s = scene({"tidy": tidy}, ignore=["version"], update_by=update_by)
    s.api.seed("/customers/7", **ADA, version=1)
    assert verdicts(s.undone(lambda: s.customers.update(7, ADA | {"plan": "pro", "version": 1}))) == ["reversed"]
    assert s.ada == ADA | {"version": 3}


def test_a_server_that_refuses_its_own_fields_gets_the_rest(scene):
    s = scene({"tidy": lambda record: record | {"id": 7, "at": 1}}, ignore=["at"], update_by="PUT")
    s.api.seed("/customers/7", **ADA, at=0)
    s.api.intercept = lambda request: httpx.Response(422) if b'"id"' in request.content else None
    assert verdicts(s.undone(lambda: s.customers.update(7, {"name": "Ada", "plan": "pro"}))) == ["reversed"]
    assert s.ada == ADA | {"at": 1}


def test_an_update_that_changes_nothing_is_unchanged(scene):
    s = scene()
    assert verdicts(s.undone(lambda: s.customers.update(7, {"plan": "free"}))) == ["unchanged"]
    assert s.result["changed"] is False


def test_the_same_value_is_not_unchanged_if_the_server_acts_on_it(scene):
    s = scene({"tidy": lambda record: record | {"verified": False}})
    s.api.seed("/customers/7", **ADA, verified=True)
    (step,) = s.undone(lambda: s.customers.update(7, {"name": "Ada"})).steps
    assert (step.status, "verified" in step.detail) == ("needs_human", True)


def test_a_patch_that_only_some_servers_would_pass_over_is_not_taken_for_unchanged(scene):
    s = scene({"merges": False, "lag": 3, "answers_with_record": False})
    s.api.seed("/customers/7", id=7, address={"city": "Oslo"})
    assert verdicts(s.undone(lambda: s.customers.update(7, {"address": {}}))) == ["reversed"]
    assert s.ada == {"id": 7, "address": {"city": "Oslo"}}


def test_a_server_that_answers_with_the_old_record(scene):
    s = scene({"etags": None})
    s.around("PATCH", after=lambda: httpx.Response(200, json=ADA))
    assert (verdicts(s.undone(lambda: s.customers.update(7, {"plan": "pro"}))), s.ada) == (["reversed"], ADA)


def test_true_is_not_taken_for_one(scene):
    s = scene()
    s.api.seed("/customers/7", id=7, seats=1)
    assert verdicts(s.undone(lambda: s.customers.update(7, {"seats": True}))) == ["reversed"]
    assert type(s.ada["seats"]) is int


def test_a_long_number_is_not_rounded(scene):
    s = scene(update_by="PUT")
    stored = [b'{"id":7,"balance":12345678901234567890.12,"rate":0.1}']

    def serve(request):
        if request.method == "PUT":
            stored.append(request.content)
        return httpx.Response(200, content=stored[-1])

    s.api.intercept = serve
    assert verdicts(s.undone(lambda: s.customers.update(7, {"id": 7, "balance": Decimal("1.50")}))) == ["reversed"]
    assert b'"balance":1.50' in stored[1]
    assert b'"balance":12345678901234567890.12' in stored[-1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_with_a_byte_order_mark_is_read(scene, encoding):
    s = scene({"etags": None})

    def encoded(request):
        return httpx.Response(200, content=s.api.serve(request).text.encode(encoding))

    s.api.intercept = encoded
    assert verdicts(s.undone(lambda: s.customers.update(7, {"name": "Åse"}))) == ["reversed"]
    assert s.ada == ADA


@pytest.mark.parametrize("lag", [0, 3])
@pytest.mark.parametrize("answers", [True, False])
@pytest.mark.parametrize("others", [{}, {"plan": "pro"}])
@pytest.mark.parametrize("password", ["new-password", SecretStr("new-password")])
def test_a_field_that_no_read_shows_is_never_reversed(scene, password, others, answers, lag):
    s = scene({"hidden": ("password",), "answers_with_record": answers, "lag": lag})
    s.api.seed("/customers/7", **ADA, password="old-password")
    (step,) = s.undone(lambda: s.customers.update(7, {"password": password} | others)).steps
    assert step.status == "needs_human"
    assert s.ada["password"] == "new-password"
    if answers:
        assert "never showed the new value of: password" in step.detail
        assert s.ada["plan"] == "free"
    Casework(s.ledger._runtime.client, "tester").retry(step.id)
    assert s.ledger.wait(s.run_id).status == "needs_human"


def test_a_hidden_password_whose_answer_was_lost_is_never_reversed(scene):
    s = scene({"hidden": ("password",)})
    s.around("PATCH", after=lose_the_answer)
    _, report = s.failed(lambda: s.customers.update(7, {"password": "new-password"}))
    assert report.status == "needs_human"


@pytest.mark.parametrize("others", [{}, {"plan": "pro"}])
@pytest.mark.parametrize("habits", [{}, {"lag": 3, "answers_with_record": False}])
def test_an_ignored_field_that_the_step_itself_set_is_never_reversed(scene, others, habits):
    s = scene(habits, ignore=["*_at"])
    s.api.seed("/customers/7", **ADA, expires_at="2031")
    (step,) = s.undone(lambda: s.customers.update(7, {"expires_at": "2040"} | others)).steps
    assert (step.status, "expires_at" in step.model_dump_json(), s.ada["plan"]) == ("needs_human", True, "free")


def test_envelopes(scene):
    s = scene({"envelope": "data"}, envelope="data", request_envelope="data", undo_delete_by="PUT")
    report = s.undone(
        lambda: (s.customers.create({"name": "Bo"}), s.customers.update(7, {"plan": "pro"}), s.customers.delete(7))
    )
    assert verdicts(report) == ["reversed"] * 3
    assert s.api.records == {"/customers/7": ADA}


def test_a_forgotten_envelope_is_never_reversed(scene):
    s = scene({"envelope": "data"})
    (step,) = s.undone(lambda: s.customers.update(7, {"plan": "pro"})).steps
    assert (step.status, "`envelope=`" in step.detail) == ("needs_human", True)


def test_a_nested_template(scene):
    s = scene()
    notes = HttpResource(s.actions, s.client, "/customers/{customer}/notes/{id}")
    s.do(lambda: notes.update(7, notes.create(customer=7, body={"text": "a"})["id"], {"text": "b"}))
    assert s.api.records["/customers/7/notes/100"] == {"id": 100, "text": "b"}
    report = s.roll_back()
    assert [step.action for step in report.steps] == ["customers_notes_create", "customers_notes_update"]
    assert (report.status, s.api.records) == ("rolled_back", {"/customers/7": ADA})


def test_a_record_too_large_for_an_event(scene):
    s = scene({"tidy": lambda record: {"plan": "free"} | record})
    text = "x" * 400_000
    report = s.undone(lambda: s.customers.update(s.customers.create({"text": text})["id"], {"text": text + "y"}))
    assert (verdicts(report), s.api.records) == (["reversed"] * 2, {"/customers/7": ADA})


@pytest.mark.parametrize("verb", ["update", "delete"])
@pytest.mark.parametrize("undo_delete_by", ["hand", "PUT"])
def test_what_is_not_there_is_refused(scene, verb, undo_delete_by):
    s = scene(update_by="PUT", undo_delete_by=undo_delete_by)
    error, report = s.failed(lambda: s.customers.update(8, {}) if verb == "update" else s.customers.delete(8))
    assert (type(error), error.status, report.status, s.api.writes) == (HttpRefused, 404, "rolled_back", [])


@pytest.mark.parametrize("lag", [0, 3])
@pytest.mark.parametrize("method", ["PATCH", "PUT", "DELETE"])
def test_a_write_whose_answer_was_lost_is_undone(scene, method, lag):
    s = scene({"lag": lag}, create_by="PUT")
    s.around(method, after=lose_the_answer)
    calls = {
        "PATCH": lambda: s.customers.update(7, {"plan": "pro"}),
        "PUT": lambda: s.customers.create(8, {"name": "Bo"}),
        "DELETE": lambda: s.customers.delete(7),
    }
    error, report = s.failed(calls[method])
    assert (error.in_doubt, verdicts(report), s.api.records) == (True, ["reversed"], {"/customers/7": ADA})
