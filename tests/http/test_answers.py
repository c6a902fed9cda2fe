"""What an answer is worth: refusals, throttles, caches and sign-in pages. The API is simulated."""

import time
from email.utils import formatdate

import httpx
import pytest

from rollback_ledger.connectors.http import HttpError, HttpRefused
from rollback_producers.clock import Clock
from tests.http.support import ADA, verdicts

NOT_GONE = {
    "401": (401, {}),
    "403": (403, {}),
    "429": (429, {}),
    "500": (500, {}),
    "503": (503, {}),
    "204": (204, {}),
    "304": (304, {}),
    "sign-in": (302, {"headers": {"Location": "http://api.test/v1/missing/page"}}),
    "error page": (200, {"html": "<h1>Not found</h1>"}),
    "null": (200, {"content": b"null"}),
    "error object": (200, {"json": {"error": "not found"}}),
    "cached 404": (404, {"headers": {"Age": "600"}}),
}


@pytest.fixture
def sleeps(monkeypatch):
    """The real waits of an action, which are noted and not made."""
    noted = []
    monkeypatch.setattr(Clock, "sleep", lambda self, seconds: noted.append(seconds))
    return noted


@pytest.mark.parametrize("kind", NOT_GONE)
def test_only_404_and_410_mean_gone(scene, kind):
    status, details = NOT_GONE[kind]
    s = scene(client={"follow_redirects": True}, confirm_within=30)
    s.do(lambda: s.customers.create({"name": "Bo"}))

    def accept_and_then_hide(request):
        if request.method != "DELETE":
            return None
        s.answer("*", status, path="/100", **details)
        return httpx.Response(204)

    s.api.intercept = accept_and_then_hide
    assert s.roll_back().status == "needs_human"


def test_410_means_gone(scene):
    s = scene()
    s.do(lambda: s.customers.create({"name": "Bo"}))
    s.around("DELETE", after=lambda: s.answer("GET", 410, path="/100"))
    assert verdicts(s.roll_back()) == ["reversed"]


@pytest.mark.parametrize("kind", NOT_GONE)
def test_nothing_is_written_if_the_read_before_fails(scene, kind, sleeps):
    status, details = NOT_GONE[kind]
    s = scene(create_by="PUT")
    s.answer("GET", status, **details)
    for work in (lambda: s.customers.create(8, {}), lambda: s.customers.update(7, {}), lambda: s.customers.delete(7)):
        error, _ = s.failed(work)
        assert (type(error), error.status, s.api.writes) == (HttpRefused, status, [])


@pytest.mark.parametrize("path", ["", "/100"])
def test_a_404_that_only_means_lost_permission(scene, path):
    s = scene(confirm_within=30)
    report = s.undone(lambda: s.customers.create({"name": "Bo"}), lambda: s.answer("*", 404, path=path))
    assert verdicts(report) == ["unconfirmed"]


@pytest.mark.parametrize(("status", "path"), [(404, "/100"), (404, ""), (503, "")])
def test_permission_that_is_lost_during_the_undo(scene, status, path):
    s = scene(confirm_within=30)
    s.do(lambda: s.customers.create({"name": "Bo"}))

    def lose_permission(request):
        if request.method != "DELETE":
            return None
        s.answer("*", 404, path=path)
        return httpx.Response(status)

    s.api.intercept = lose_permission
    assert s.roll_back().status == "needs_human"


def test_a_server_that_lists_nothing_can_still_confirm(scene):
    s = scene()
    s.answer("GET", 405, path="/customers")
    assert verdicts(s.undone(lambda: s.customers.create({"name": "Bo"}))) == ["reversed"]


def test_a_worker_with_another_base_url_touches_nothing(scene):
    s = scene(confirm_within=30, undo_delete_by="PUT")
    s.do(lambda: (s.customers.create({"name": "Bo"}), s.customers.delete(7)))
    s.client.base_url = "http://staging.test/v1"
    assert verdicts(s.roll_back()) == ["unconfirmed"] * 2
    assert {request.url.host for request in s.api.requests} == {"api.test"}


def test_a_cache_that_hides_the_change_gives_a_case(scene):
    s = scene({"etags": None, "answers_with_record": False})
    s.answer("GET", 200, json=ADA)
    assert verdicts(s.undone(lambda: s.customers.update(7, {"name": "Ada", "plan": "pro"}))) == ["unconfirmed"]
    assert all(request.headers["Cache-Control"] == "no-cache" for request in s.api.requests if request.method == "GET")


def test_a_write_that_gets_a_sign_in_page_is_not_taken_for_done(scene):
    s = scene()
    s.answer("PATCH", 200, html="<form>Sign in</form>")
    error, _ = s.failed(lambda: s.customers.update(7, {"plan": "pro"}))
    assert (type(error), error.in_doubt) == (HttpError, True)


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("method", ["GET", "PATCH"])
@pytest.mark.parametrize("as_date", [False, True])
def test_an_undo_waits_as_long_as_it_is_asked_to(scene, status, method, as_date):
    s = scene(attempts=1)
    s.do(lambda: s.customers.update(7, {"plan": "pro"}))
    wait = formatdate(time.time() + 300, usegmt=True) if as_date else "300"
    s.answer(method, status, times=1, headers={"Retry-After": wait})
    throttle, times = s.api.intercept, []

    def note_the_time(request):
        response = throttle(request)
        if response or times:
            times.append(s.clock.now())
        return response

    s.api.intercept = note_the_time
    assert (verdicts(s.roll_back()), s.ada) == (["reversed"], ADA)
    assert times[1] - times[0] > 200


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_an_action_waits_out_a_short_throttle(scene, sleeps, method):
    s = scene()
    s.answer(method, 429, times=2, headers={"Retry-After": "2"})
    s.do(lambda: s.customers.create({"name": "Bo"}))
    assert (sleeps, len(s.api.records)) == ([2, 2], 2)


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_an_action_hands_a_long_throttle_to_its_caller(scene, sleeps, method):
    s = scene()
    s.answer(method, 429, headers={"Retry-After": "3600"})
    error, report = s.failed(lambda: s.customers.create({"name": "Bo"}))
    assert (type(error), error.retry_after, report.status, sleeps) == (HttpRefused, 3600, "rolled_back", [])


def test_a_write_that_was_done_despite_a_503_stays_in_doubt(scene, sleeps):
    s = scene()
    s.around("PATCH", after=lambda: httpx.Response(503, headers={"Retry-After": "1"}))
    error, report = s.failed(lambda: s.customers.update(7, {"plan": "pro"}))
    assert (error.in_doubt, verdicts(report), s.ada) == (True, ["reversed"], ADA)


def test_a_patch_that_no_condition_guards_is_not_repeated(scene, sleeps):
    s = scene({"etags": None})
    s.around("PATCH", after=lambda: httpx.Response(503, headers={"Retry-After": "1"}))
    with s.ledger.run(), pytest.raises(HttpError):
        s.customers.update(7, {"plan": "pro"})
    assert len(s.api.writes) == 1


def test_a_client_that_raises_for_status_works(scene):
    s = scene(client={"event_hooks": {"response": [lambda response: response.raise_for_status()]}}, create_by="PUT")
    report = s.undone(lambda: (s.customers.create(8, {"name": "Bo"}), s.customers.delete(7)))
    assert (report.status, s.api.records) == ("rolled_back", {"/customers/7": ADA})


def test_a_server_that_wants_the_merge_patch_type_gets_it(scene):
    s = scene()
    s.api.intercept = lambda request: request.headers.get("Content-Type") == "application/json" and httpx.Response(415)
    assert (verdicts(s.undone(lambda: s.customers.update(7, {"plan": "pro"}))), s.ada) == (["reversed"], ADA)


def test_an_undo_that_is_refused_leaves_a_person_the_old_values(scene):
    s = scene()
    (step,) = s.undone(lambda: s.customers.update(7, {"plan": "pro"}), lambda: s.answer("PATCH", 422)).steps
    assert (step.reason, step.next_steps[1]) == ("undo_failed", "The fields that it wrote were {'plan': 'free'}.")


def test_a_complaint_about_the_data_reaches_the_caller(scene):
    s = scene()
    s.answer("POST", 422, json={"name": "is required"})
    error, report = s.failed(lambda: s.customers.create({}))
    assert ("is required" in str(error), verdicts(report)) == (True, ["not_applied"])
