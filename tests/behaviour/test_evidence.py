"""`reversed` claims that a change was there and is gone. Both are checked, and a case shows what was found."""

import logging
from contextlib import suppress

import pytest

from rollback_ledger import Catalog, Ledger, Seen
from tests.support.helpdesk import failing, outcome
from tests.support.inside import state_of
from tests.support.systems import Lagging, Roles, seen
from tests.support.waiting import until

LONG = {"settle": 3600, "confirm_within": 7200}


def blind_handlers(members):
    """The system stores addresses in lower case, and none of these knows."""

    def remove(step):
        members.pop(step.args["email"], None)

    def snapshot(step):
        return members.get(step.args["email"])

    by_snapshot = {"snapshot": snapshot, "restore": remove}
    return {
        "probe": {"reverse": remove, "probe": lambda step: seen(step.args["email"] in members), "settle": 0.1},
        "expect": {**by_snapshot, "expect": lambda step: "member", "settle": 0.1},
        "no expect": {**by_snapshot, "settle": 0.1},
        "a default": {**by_snapshot, "snapshot": lambda step: snapshot(step) or "nobody", "settle": 0},
        "a record": {**by_snapshot, "snapshot": lambda step: {"status": snapshot(step) or "none"}, "settle": 0},
        "file": by_snapshot,
        "file, echoing": {**by_snapshot, "snapshot": lambda step: [step.args["email"], snapshot(step)]},
        "file with expect": {**by_snapshot, "expect": lambda step: "member"},
    }


@pytest.mark.parametrize("way", blind_handlers({}))
def test_a_step_whose_change_no_read_shows_is_a_case_that_says_so(url, way):
    catalog, members = Catalog("app"), {}
    declare = catalog.file_state if way.startswith("file") else catalog.stateful_external

    @declare(**blind_handlers(members)[way])
    def invite(email: str) -> None:
        members[email.lower()] = "member"

    with Ledger(catalog, url) as ledger:
        with failing(ledger) as run:
            invite("New.Hire@Example.com")
        assert outcome(ledger, run) == ["needs_human/unconfirmed"]
        [step] = ledger.report(run.id).steps
    assert "No read ever showed this change" in step.detail
    assert ("undo", "returned") in [(fact.kind, fact.outcome) for fact in step.evidence]


@pytest.mark.parametrize("expect", [lambda step: step.args["role"], None], ids=["expect", "no expect"])
def test_a_change_that_shows_late_is_waited_for_and_then_reversed_once(url, expect):
    app = Roles(lag=0.3, settle=0.5, expect=expect)
    with Ledger(app.catalog, url) as ledger:
        with failing(ledger) as run:
            app.set_role("admin")
        assert (outcome(ledger, run), app.restored) == (["reversed"], ["viewer"])


def tickets_app(find, **options):
    """The ticket is made, and the answer is lost."""
    catalog, tickets = Catalog("app"), {}
    handlers = {
        "reverse": lambda step: tickets.pop(find(step), None),
        "probe": lambda step: seen(find(step) in tickets),
    }

    @catalog.stateful_external(**handlers | options, creates=True, settle=0)
    def open_ticket(title: str, lands: bool) -> str:
        if lands:
            tickets[title] = "open"
        raise TimeoutError

    return catalog, open_ticket, tickets


def by_result_after_logging(step):
    logging.getLogger("app").warning("Looking for %r", step)
    return step.result


@pytest.mark.parametrize(
    ("find", "lands", "verdict"),
    [
        (lambda step: step.result, True, "needs_human/unconfirmed"),
        (by_result_after_logging, True, "needs_human/unconfirmed"),
        (lambda step: step.args["title"] if step.in_doubt else step.result, False, "reversed"),
        (lambda step: step.args["title"], False, "reversed"),
        (lambda step: step.result or step.args["title"], True, "reversed"),
    ],
    ids=["by result", "logs the step", "asks in_doubt", "by arguments", "saw the change anyway"],
)
def test_a_probe_that_needs_a_lost_result_proves_nothing(url, find, lands, verdict):
    catalog, open_ticket, tickets = tickets_app(find)
    with Ledger(catalog, url) as ledger:
        with suppress(TimeoutError), ledger.run("job"):
            open_ticket("printer", lands)
        assert outcome(ledger, "job") == [verdict]
    assert bool(tickets) == (verdict != "reversed")


@pytest.mark.parametrize("declare", ["file_state", "stateful_external"])
@pytest.mark.parametrize(("answer", "verdict"), [(7, "reversed"), (None, "needs_human/unconfirmed")])
def test_the_snapshot_after_an_action_gets_its_result_or_proves_nothing(url, declare, answer, verdict):
    catalog, tickets = Catalog("app"), {}

    @getattr(catalog, declare)(
        snapshot=lambda step: {"status": tickets.get(step.result, "missing")},
        restore=lambda step: tickets.pop(step.result, None),
        **({} if declare == "file_state" else {"settle": 0}),
    )
    def open_ticket() -> int:
        tickets[7] = "open"
        if answer is None:
            raise TimeoutError
        return answer

    with Ledger(catalog, url) as ledger:
        with suppress(TimeoutError), failing(ledger, "job"):
            open_ticket()
        assert (outcome(ledger, "job"), bool(tickets)) == ([verdict], answer is None)


def test_a_plain_undo_that_needs_a_lost_result_is_not_trusted(url):
    catalog, drafts = Catalog("app"), set()

    @catalog.file_state(undo=lambda step: drafts.discard(step.result))
    def draft() -> str:
        drafts.add("draft-1")
        raise OSError

    with Ledger(catalog, url) as ledger:
        with suppress(OSError), ledger.run("job"):
            draft()
        assert outcome(ledger, "job") == ["needs_human/unconfirmed"]
        assert "result was lost" in ledger.cases()[0].detail


def test_a_prior_read_that_missed_another_actions_write_is_never_unchanged(url):
    catalog, access = Catalog("app"), Lagging(True, lag=3600)
    terms = {"resource": lambda: "access", **LONG}
    revoke, grant = (
        catalog.stateful_external(
            name=name,
            reverse=lambda step, value=value: access.write(not value),
            probe=lambda step, value=value: seen(access.read() is value),
            **terms,
        )(lambda value=value: access.write(value))
        for name, value in (("revoke", False), ("grant", True))
    )
    with Ledger(catalog, url) as ledger:
        with ledger.run("earlier"):
            revoke()
        with failing(ledger) as run:
            grant()
        assert outcome(ledger, run) == ["needs_human/unconfirmed"]
        assert "Step earlier:1 had written" in ledger.cases()[0].detail


def test_a_stale_snapshot_is_replaced_by_what_the_ledger_recorded(url):
    app = Roles(lag=3600, **LONG)
    with Ledger(app.catalog, url, drain=0) as ledger:
        with ledger.run():
            app.set_role("admin")
        with failing(ledger):
            app.set_role("owner")
            app.role.writes = [(0, "owner")]  # The lag ends.
        until(lambda: app.restored)
    assert app.restored == ["admin"]


def profile_app(**options):
    catalog, profile = Catalog("app"), {"name": "Ada", "meta": {"etag": 0}, "phones": [{"kind": "desk", "seen": 0}]}

    def store(**fields):
        profile.update(fields)
        profile.update(meta={"etag": profile["meta"]["etag"] + 1}, phones=[{"kind": "desk", "seen": len(fields)}])

    @catalog.stateful_external(
        snapshot=lambda step: dict(profile), restore=lambda step: store(name=step.before["name"]), settle=0, **options
    )
    def rename(name: str) -> None:
        store(name=name.title())

    return catalog, rename, profile


@pytest.mark.parametrize(("name", "verdict"), [("grace", "reversed"), ("ada", "unchanged")])
def test_with_no_expect_the_change_is_what_the_snapshots_show_less_the_ignored_fields(url, name, verdict):
    catalog, rename, profile = profile_app(ignore=["*.etag", "phones.seen"])
    with Ledger(catalog, url) as ledger:
        with failing(ledger) as run:
            rename(name)
        assert (outcome(ledger, run), profile["name"]) == ([verdict], "Ada")


def test_a_conflict_shows_the_three_values_and_where_they_differ(url):
    catalog, rename, profile = profile_app(ignore=["meta", "phones"])
    with Ledger(catalog, url) as ledger:
        with failing(ledger) as run:
            rename("grace")
            profile["name"] = "Edith"
        assert outcome(ledger, run) == ["needs_human/conflict"]
        report, [case] = ledger.report(run.id), ledger.cases()
    assert [state["name"] for state in (case.values.before, case.values.after, case.values.read)] == [
        *("Ada", "Grace", "Edith")
    ]
    assert 'name: before "Ada", after "Grace", read "Edith"' in report.summary


def test_a_late_snapshot_is_taken_before_the_ledger_closes_and_serves_a_later_rollback(url):
    app = Roles(lag=0.3, settle=0.5, expect=None)
    with Ledger(app.catalog, url) as ledger, ledger.run("job"):
        app.set_role("admin")
    with Ledger(app.catalog, url) as ledger:
        assert state_of(ledger, "job").steps[1].after == ("admin",)
        ledger.rollback("job")
        assert (outcome(ledger, "job"), app.role.value) == (["reversed"], "viewer")


def test_the_witness_is_on_record_before_the_reverse_call(url):
    catalog, granted, on_record = Catalog("app"), set(), []

    def revoke(step):
        on_record.append(state_of(ledger, "job").steps[1].witnessed)
        granted.clear()

    handlers = {"reverse": revoke, "probe": lambda step: Seen.APPLIED if granted else Seen.REVERSED}
    grant = catalog.stateful_external(name="grant", settle=0, **handlers)(lambda: granted.add("u1"))
    with Ledger(catalog, url) as ledger:
        with failing(ledger, "job"):
            grant()
        assert (outcome(ledger, "job"), on_record) == (["reversed"], [True])
