"""The harness, on a back end of our own."""

from copy import deepcopy
from datetime import datetime
from pathlib import Path
from random import Random

import pytest

from tests.replay import judge, snapshots
from tests.replay.replaying import replay
from tests.replay.tasks import Task, parse_call


class Shelf:
    def __init__(self, library):
        self.library, self.books = library, {1: "Emma"}


class Library:
    def __init__(self):
        self.shelves = [Shelf(self), Shelf(self)]
        self.readers, self.opened = {"ann"}, datetime(2030, 1, 1)
        self._here, self._random = self.shelves[0], Random(1)

    def go(self, shelf):
        self._here = self.shelves[shelf]

    def add(self, title):
        self._here.books[self._random.randrange(2, 10**6)] = title

    def join(self, reader):
        self.readers.add(reader)

    def titles(self):
        return list(self._here.books.values())


def task(*calls):
    return Task("visit", lambda: {"Library": Library()}, list(calls))


TASKS = [task("join('ann')"), task("go(1)", "add(title='Kim')", "titles()", "join('bo')"), task("titles()")]


@pytest.mark.parametrize("settle", [0, 0.05])
def test_every_task_is_restored_and_counted(settle):
    outcome = replay(TASKS, settle)

    assert outcome.problems == []
    assert +outcome.counts == {
        "tasks": 3,
        "tasks that write": 1,
        "tasks that write and were restored": 1,
        "calls": 6,
        "write calls": 4,
        "write calls that changed something": 3,
        "write calls that changed something and ended reversed": 3,
        "write calls that changed nothing": 1,
        "write calls that changed nothing and ended unchanged": 1,
    }


def test_handlers_that_miss_a_part_of_the_state_are_a_false_success(monkeypatch):
    monkeypatch.setattr(snapshots, "take", lambda library: dict(library._here.books))
    monkeypatch.setattr(snapshots, "restore", lambda library, _: setattr(library._here, "books", {1: "Emma"}))

    outcome = replay([task("add('Kim')")], 0)

    assert outcome.problems == ["visit: state['Library']['_random'] was not restored, and the run is rolled_back."]
    assert (outcome.counts["false successes"], outcome.counts["tasks that write and were restored"]) == (1, 0)


def test_a_case_is_a_problem(monkeypatch):
    monkeypatch.setattr(snapshots, "take", lambda library: None)
    monkeypatch.setattr(snapshots, "restore", lambda library, _: library.readers.discard("bo"))

    outcome = replay([task("join('bo')")], 0)

    assert (outcome.counts["cases"], outcome.counts["false successes"]) == (1, 0)
    assert "is a case (unconfirmed)" in outcome.problems[0]


def test_a_replay_that_writes_nothing_does_not_pass():
    assert replay([task("titles()")], 0).problems == ["No task wrote anything, so nothing was checked."]


@pytest.mark.parametrize(
    "change",
    [
        lambda library: library.go(1),  # An equal shelf, but another one.
        lambda library: library.join("bo"),
        lambda library: library._random.random(),
        lambda library: library.shelves.pop(),
        lambda library: setattr(library._here, "books", {"1": "Emma"}),
        lambda library: setattr(library, "opened", datetime(2030, 1, 2)),
    ],
)
def test_the_judge_sees_each_change_and_a_restore_removes_it(change):
    library = Library()
    start, snapshot = deepcopy(library), snapshots.take(library)
    change(library)
    assert judge.differences(start, library)
    snapshots.restore(library, snapshot)
    assert judge.differences(start, library) == []


@pytest.mark.parametrize("source", ["add(open('made', 'w'))", "open('made', 'w')", "go.__call__(1)", "__init__()", "1"])
def test_a_call_is_parsed_and_never_run(source):
    with pytest.raises(ValueError):
        parse_call(source, {"Library": Library()})
    assert not Path("made").exists()
