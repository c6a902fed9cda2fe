"""An undo deletes only what its step created. The API is simulated."""

import httpx
import pytest

from rollback_ledger.connectors.http import HttpRefused, HttpResource
from tests.http.support import ADA, lose_the_answer, verdicts


def create(s):
    return lambda: s.customers.create({"name": "Bo"})


def test_a_post_whose_answer_was_lost_goes_to_a_person(scene):
    s = scene()
    s.around("POST", after=lose_the_answer)
    error, report = s.failed(create(s))
    assert (error.in_doubt, verdicts(report)) == (True, ["unconfirmed"])
    assert "It was created from {'name': 'Bo'}." in report.steps[0].next_steps
    assert s.api.writes == [("POST", "/v1/customers")]


@pytest.mark.parametrize("status", [500, 503, 302])
def test_a_post_that_may_have_worked_is_not_sent_again(scene, status):
    s = scene()
    s.answer("POST", status, headers={"Retry-After": "0.01"})
    _, report = s.failed(create(s))
    assert (verdicts(report), len(s.api.writes)) == (["unconfirmed"], 1)


def test_a_post_that_finds_an_existing_record_deletes_nothing(scene):
    s = scene()
    s.answer("POST", 200, json=ADA)
    (step,) = s.undone(lambda: s.customers.create({"name": "Ada"})).steps
    assert (step.reason, "`created_status=200`" in step.detail, s.ada) == ("conflict", True, ADA)


def test_a_201_for_a_record_that_was_listed_already_deletes_nothing(scene):
    s = scene({"etags": None})
    s.answer("POST", 201, json=ADA)
    (step,) = s.undone(lambda: s.customers.create({"name": "Ada"})).steps
    assert (step.reason, "had already" in step.detail, s.ada) == ("conflict", True, ADA)


def test_a_post_with_the_id_of_an_existing_record_is_refused(scene):
    s = scene({"takes_posted_ids": True})
    error, _ = s.failed(lambda: s.customers.create({"id": 7, "name": "Bo"}))
    assert (type(error), "/customers/7 exists already" in str(error), s.ada) == (HttpRefused, True, ADA)


def test_an_id_in_the_body_serves_if_the_answer_names_none(scene):
    s = scene({"takes_posted_ids": True})
    s.around("POST", after=lambda: httpx.Response(201))
    report = s.undone(lambda: s.customers.create({"id": "bo", "name": "Bo"}))
    assert (verdicts(report), list(s.api.records)) == (["reversed"], ["/customers/7"])


def test_a_server_can_be_declared_to_say_200_for_something_new(scene):
    s = scene({"created_status": 200}, created_status=200)
    assert (verdicts(s.undone(create(s))), list(s.api.records)) == (["reversed"], ["/customers/7"])


@pytest.mark.parametrize(
    "location", ["/v1/customers/100", "customers/100?new=1", "https://elsewhere.test/internal/customers/100/"]
)
def test_only_the_id_is_taken_from_a_location(scene, location):
    s = scene(client={"follow_redirects": True})
    s.around("POST", after=lambda: httpx.Response(201, headers={"Location": location}))
    assert (verdicts(s.undone(create(s))), s.result["id"]) == (["reversed"], "100")
    assert {request.url.host for request in s.api.requests} == {"api.test"}
    assert list(s.api.records) == ["/customers/7"]


def test_the_id_can_have_another_name(scene):
    s = scene({"tidy": lambda record: {"key": record["id"], "name": record["name"]}}, id_field="key")
    s.around("POST", after=lambda: httpx.Response(201, json={"key": 100}))
    assert (verdicts(s.undone(create(s))), list(s.api.records)) == (["reversed"], ["/customers/7"])


@pytest.mark.parametrize(
    "answer",
    [{"json": {"ok": True}}, {"json": {"id": ".."}}, {"json": {"id": None}}, {"headers": {"Location": "/jobs/7"}}],
)
def test_an_answer_with_no_usable_id_is_a_case(scene, answer):
    s = scene()
    s.around("POST", after=lambda: httpx.Response(201, **answer))
    (step,) = s.undone(create(s)).steps
    assert (step.status, "`id_field=`" in step.detail, len(s.api.records)) == ("needs_human", True, 2)


@pytest.mark.parametrize("status", [201, 202])
def test_the_id_of_a_job_is_not_taken_for_a_record(scene, status):
    s = scene()
    job = httpx.Response(status, json={"id": 7, "state": "queued"}, headers={"ETag": '"1"'})
    s.api.intercept = lambda request: {"POST": job, "GET": httpx.Response(405)}.get(
        request.url.path == "/v1/customers" and request.method
    )
    assert (s.undone(lambda: s.customers.create({"nickname": "Bo"})).status, s.ada) == ("needs_human", ADA)


def test_work_that_is_accepted_and_done_later_is_undone(scene):
    s = scene({"lag": 3})
    s.around("PATCH", after=lambda: httpx.Response(202, json={"id": "job-1"}))
    assert (verdicts(s.undone(lambda: s.customers.update(7, {"plan": "pro"}))), s.ada) == (["reversed"], ADA)


def test_work_that_is_accepted_and_not_seen_is_a_case(scene):
    s = scene()
    s.answer("PATCH", 202, json=ADA)
    assert verdicts(s.undone(lambda: s.customers.update(7, {"plan": "pro"}))) == ["unconfirmed"]


def test_an_undo_that_is_accepted_and_never_done_is_a_case(scene):
    s = scene()
    assert verdicts(s.undone(create(s), lambda: s.answer("DELETE", 202))) == ["unconfirmed"]


def test_a_collection_that_ends_in_a_slash(scene):
    s = scene()

    def serve(request):
        if request.url.path == "/v1/customers":
            return httpx.Response(307, headers={"Location": f"{request.url}/"})
        request.url = request.url.copy_with(path=request.url.path.rstrip("/"))
        return None

    s.api.intercept = serve
    assert (verdicts(s.undone(create(s))), s.result["id"]) == (["reversed"], 100)


@pytest.mark.parametrize("lag", [0, 3])
def test_a_put_never_replaces_what_exists(scene, lag):
    s = scene({"lag": lag}, create_by="PUT")
    s.api.edit("/customers/8", name="Bo")
    error, report = s.failed(lambda: s.customers.create(8, {"name": "Bo"}))
    assert (type(error), "exists already" in str(error), report.status) == (HttpRefused, True, "rolled_back")
    assert s.api.records["/customers/8"] == {"name": "Bo"}


def test_a_put_that_replaced_something_after_all_deletes_nothing(scene):
    s = scene({"lag": 3, "etags": None}, create_by="PUT")
    s.api.edit("/customers/8", name="Theirs")
    assert verdicts(s.undone(lambda: s.customers.create(8, {"name": "Bo"}))) == ["conflict"]
    assert "/customers/8" in s.api.records


def test_something_new_is_not_deleted_with_what_others_put_under_it(scene):
    s = scene()
    HttpResource(s.actions, s.client, "/customers/{customer}/orders/{id}")
    (step,) = s.undone(create(s), lambda: s.api.edit("/customers/100/orders/1", total=5)).steps
    assert (step.reason, "/customers/100/orders" in step.detail, len(s.api.records)) == ("conflict", True, 3)


def test_a_parent_and_its_children_from_one_run_are_all_deleted(scene):
    s = scene({"lag": 3})
    orders = HttpResource(s.actions, s.client, "/customers/{customer}/orders/{id}")
    report = s.undone(lambda: orders.create(s.customers.create({"name": "Bo"})["id"], {"total": 5}))
    assert (verdicts(report), s.api.records) == (["reversed"] * 2, {"/customers/7": ADA})
