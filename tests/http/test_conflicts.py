"""Someone else's change is never overwritten. The API is simulated."""

import pytest

from rollback_ledger.connectors.http import HttpRefused
from tests.http.support import ADA, verdicts

ETAGS = ["strong", "weak", "useless", "weakened", None]


@pytest.mark.parametrize("etags", ETAGS)
@pytest.mark.parametrize("theirs", [{"plan": "team"}, {"name": "Ada L"}])
def test_a_later_change_is_a_conflict(scene, etags, theirs):
    s = scene({"etags": etags})
    report = s.undone(lambda: s.customers.update(7, {"plan": "pro"}), lambda: s.api.edit("/customers/7", **theirs))
    assert (verdicts(report), s.ada) == (["conflict"], ADA | {"plan": "pro"} | theirs)
    assert set(theirs) <= {difference.path for difference in report.steps[0].values.differences}


@pytest.mark.parametrize("etags", ETAGS[:-1])
def test_a_change_between_the_undos_read_and_its_write_is_a_conflict(scene, etags):
    s = scene({"etags": etags})
    s.do(lambda: s.customers.update(7, {"plan": "pro"}))
    s.around("PATCH", before=lambda: s.api.edit("/customers/7", plan="team"))
    assert (verdicts(s.roll_back()), s.ada["plan"]) == (["conflict"], "team")


@pytest.mark.parametrize("etags", ["strong", "weak"])
def test_a_change_that_the_replica_has_not_shown_yet_is_a_conflict(scene, etags):
    s = scene({"etags": etags, "lag": 3})
    s.do(lambda: s.customers.update(7, {"plan": "pro"}))
    s.ledger.advance(60)
    s.api.edit("/customers/7", plan="team")
    assert (verdicts(s.roll_back()), s.ada["plan"]) == (["conflict"], "team")


@pytest.mark.parametrize("etags", ETAGS[:-1])
def test_a_change_between_the_read_and_the_action_stops_the_action(scene, etags):
    s = scene({"etags": etags})
    s.around("PATCH", before=lambda: s.api.edit("/customers/7", plan="team"))
    error, report = s.failed(lambda: s.customers.update(7, {"plan": "pro"}))
    assert (type(error), error.status, verdicts(report), s.ada["plan"]) == (HttpRefused, 412, ["not_applied"], "team")


@pytest.mark.parametrize("habits", [{}, {"etags": None}, {"answers_with_record": False}])
@pytest.mark.parametrize("theirs", [{"plan": "team"}, {"name": "Ada L"}, {"note": "theirs"}])
@pytest.mark.parametrize("update_by", ["PATCH", "PUT"])
def test_a_change_straight_after_the_action_is_not_taken_for_ours(scene, habits, theirs, update_by):
    s = scene(habits, update_by=update_by)
    s.around(update_by, after=lambda: s.api.edit("/customers/7", **theirs))
    assert verdicts(s.undone(lambda: s.customers.update(7, ADA | {"plan": "pro"}))) == ["conflict"]
    assert theirs.items() <= s.ada.items()


@pytest.mark.parametrize(
    ("etags", "at_once", "theirs"),
    [
        ("strong", True, {"note": "theirs"}),
        ("strong", False, {"note": "theirs"}),
        (None, True, {"name": "Bob"}),
        (None, False, {"note": "theirs"}),
    ],
)
def test_something_new_that_was_edited_is_not_deleted(scene, etags, at_once, theirs):
    s = scene({"etags": etags})

    def edit():
        s.api.edit("/customers/100", **theirs)

    if at_once:
        s.around("POST", after=edit)
    assert verdicts(s.undone(lambda: s.customers.create({"name": "Bo"}), edit)) == ["conflict"]
    assert theirs.items() <= s.api.records["/customers/100"].items()


def test_what_someone_made_in_the_place_of_a_deleted_one_stays(scene):
    s = scene(undo_delete_by="PUT")
    s.do(lambda: s.customers.delete(7))
    s.around("PUT", before=lambda: s.api.edit("/customers/7", name="Other"))
    assert (verdicts(s.roll_back()), s.ada) == (["conflict"], {"name": "Other"})


def test_an_update_does_not_bring_back_what_someone_deleted(scene):
    s = scene(update_by="PUT")
    report = s.undone(lambda: s.customers.update(7, ADA | {"plan": "pro"}), lambda: s.client.delete("/customers/7"))
    assert (verdicts(report), s.ada) == (["conflict"], None)


def test_a_change_to_an_ignored_field_is_no_conflict(scene):
    s = scene(ignore=["seen"])
    s.do(lambda: s.customers.update(7, {"plan": "pro"}))
    s.around("PATCH", before=lambda: s.api.edit("/customers/7", seen="today"))
    assert (verdicts(s.roll_back()), s.ada) == (["reversed"], ADA | {"seen": "today"})


@pytest.mark.parametrize("etags", ["strong", "weak", "weakened"])
def test_a_server_that_demands_a_condition_gets_one(scene, etags):
    s = scene({"etags": etags, "demands_condition": True}, create_by="PUT")
    report = s.undone(
        lambda: (s.customers.create(8, {"name": "Bo"}), s.customers.update(7, {"plan": "pro"}), s.customers.delete(7))
    )
    assert (report.status, s.api.records) == ("rolled_back", {"/customers/7": ADA})


def test_a_condition_that_cannot_be_met_is_a_clear_refusal(scene):
    s = scene({"etags": "useless", "demands_condition": True})
    error, report = s.failed(lambda: s.customers.update(7, {"plan": "pro"}))
    assert (error.status, "demands a condition" in str(error), verdicts(report)) == (428, True, ["not_applied"])


def test_two_runs_on_one_record_are_undone_in_turn(scene):
    s = scene({"lag": 3})
    s.do(lambda: s.customers.update(7, {"plan": "pro"}))
    first = s.run_id
    assert verdicts(s.undone(lambda: s.customers.update("7", {"plan": "team"}))) == ["reversed"]
    assert s.ada["plan"] == "pro"
    s.run_id = first
    assert (verdicts(s.roll_back()), s.ada) == (["reversed"], ADA)
