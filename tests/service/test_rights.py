"""Every role against every event and question that a thin client can send."""

import re
from contextlib import closing

import httpx
import pytest
from msgspec import to_builtins

from rollback_ledger import Ledger
from rollback_ledger.reaching.locations import locate
from rollback_ledger.server.exchange.rights import QUESTIONS
from rollback_producers.errors import AccessDenied
from rollback_schemas import events
from rollback_schemas import questions as q
from rollback_schemas.bulk import SUBJECT_PREFIX, BulkOf, Bulks, PreviewOfBulk
from rollback_schemas.exchange import PATH, Hello, NextCommands
from rollback_schemas.handles import Handle
from rollback_schemas.listings import CaseFilter
from rollback_schemas.resources import Entrant
from rollback_schemas.searches import BuildSearchIndex, FindCaseKeys, FindRuns, RunSearch
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.http import cloud_event, secret_of
from tests.support.inside import SERVED
from tests.support.waiting import until

ROLES = {"agent", "worker", "poller", "viewer", "operator"}
AGENTS, POLLERS, READERS = {"agent", "worker"}, {"poller", "worker"}, {"viewer", "operator"}
ENTRANT = Entrant("quota", "new", 1, 0)
NOTHING = frozenset()
FORGED = str(Handle("their-live-job").signed_by("a guess"))
GENUINE = str(Handle("their-live-job").signed_by("o"))


def next_commands(app, *kinds):
    return NextCommands(app, frozenset(kinds), None, 30, NOTHING, NOTHING, {})


def questions_about(run, app):
    """Each with the roles that may ask it."""
    return [
        (Hello(app), ROLES),
        (q.PastOf(run), AGENTS),
        (q.PausedRuns(app, "key"), AGENTS),
        (q.IsDone(q.Work.ROLLBACK, run), AGENTS),
        (q.RunsOfConversation(app, ["thread"]), AGENTS),
        (q.ObjectionToRewind(run, "start"), AGENTS | READERS),
        (q.ReportOfPart(run, "rewind", seconds=0.001), AGENTS | READERS),
        (q.PreviewOfRewind(run.replace("job", "done-job"), "start"), READERS),
        *((kind(run), AGENTS | READERS) for kind in (q.StatusOf, q.ReportOf, q.ReportOnceSettled, q.KeysOfFinished)),
        (next_commands(app, "probe"), POLLERS),
        (next_commands(app, "probe", "undo"), {"worker"}),
        (next_commands(app, "look"), {"worker"}),
        (q.StalledSteps(app), POLLERS),
        (q.SightFor(run, 1, "command"), POLLERS),
        (q.CheckOnOlder(run, 1, "command", True), POLLERS),
        (q.ClearanceFor(run, 1, "command"), {"worker"}),
        (q.CaseKeys(CaseFilter(app=app)), READERS | {"worker"}),
        *((each, READERS) for each in (q.TimelineOf(run), q.PreviewOf(run), q.CaseOf(run, 1), q.AuditOf(app, 10))),
        (q.Runs(app=app), READERS),
        (FindRuns(RunSearch(app=app)), READERS | {"worker"}),
        (FindCaseKeys(CaseFilter(app=app), RunSearch(text="job")), READERS | {"worker"}),
    ]


LISTS = [
    (q.ApproachFor(ENTRANT), AGENTS),
    (q.AdmissionFor(ENTRANT, 1, ""), AGENTS),
    (q.StillAtWork(q.Work.ROLLBACK, ["their-job", "their-live-job"]), AGENTS),
    (q.CaseKeys(CaseFilter(apps=frozenset(["theirs"]))), READERS | {"worker"}),
    (q.CasesAt([("their-job", 1)]), READERS | {"worker"}),
    (q.Runs(), READERS),
    (FindRuns(RunSearch(text="job")), READERS | {"worker"}),
    (FindCaseKeys(CaseFilter(apps=frozenset(["theirs"])), RunSearch(text="job")), READERS | {"worker"}),
    (BuildSearchIndex(0), READERS | {"worker"}),
    *((each, READERS) for each in (PreviewOfBulk(RunSearch(text="job")), Bulks(), BulkOf("earlier"))),
    (q.ObjectionToChild(FORGED), AGENTS),
]
ANSWER = {"step": 1, "command": "command"}
INTENT = {"owner": "o", "step": 2, "action": "act", "reversibility": "true_side_effect"}
STANDING = {"status": "rolled_back", "failed": True, "revision": 1}
EVENTS = {
    "run.started": ({"owner": "o", "app": "theirs"}, AGENTS),
    **{f"run.{verb}": ({"owner": "o"}, AGENTS) for verb in ("renewed", "resumed", "completed", "failed")},
    "run.paused": ({"owner": "o", "until": "2100-01-01T00:00:00Z"}, AGENTS),
    **{f"step.{verb}": (INTENT, AGENTS) for verb in ("deferred", "started")},
    "step.finished": ({"owner": "o", "step": 1, "outcome": "applied"}, AGENTS),
    "resource.reused": ({"step": 1, "by": "other:1"}, AGENTS),
    "attempt.started": ({"owner": "o", "attempt": 1}, AGENTS),
    "savepoint.set": ({"owner": "o", "name": "start"}, AGENTS),
    "rewind.started": ({"owner": "o", "to": "start"}, AGENTS),
    "run.nested": ({"owner": "o", "run_id": "inner"}, AGENTS),
    "child.joined": ({"handle": GENUINE, "child": "child", "app": "theirs"}, AGENTS),
    "rewind.requested": ({"to": "start"}, {"operator", "worker"}),
    "child.recalled": ({"child": "child", "undo": True}, NOTHING),
    "child.given-up": ({"child": "child"}, NOTHING),
    "run.recalled": ({"parent": "parent", "undo": True}, NOTHING),
    "parent.notified": (STANDING, NOTHING),
    "child.reported": (STANDING | {"handle": GENUINE, "child": "child", "app": "ours", "has_acted": True}, NOTHING),
    "command.claimed": (ANSWER | {"worker": "w"}, {"worker"}),
    "undo.reported": (ANSWER | {"outcome": "returned"}, {"worker"}),
    "confirmation": (ANSWER | {"seen": "reversed"}, POLLERS),
    "handler.appeared": ({"step": 1, "worker": "w"}, POLLERS),
    "undo.resumed": ({"step": 1}, POLLERS),
    "run.rollback-requested": ({}, {"operator", "worker"}),
    **{kind: ({"step": 1}, {"operator"}) for kind in ("step.check-requested", "case.claimed", "case.released")},
    "case.retried": ({"step": 1}, {"operator"}),
    **{kind: ({"step": 1, "note": "n"}, {"operator"}) for kind in ("case.commented", "case.reopened")},
    "bulk.listed": ({"runs": ["their-job"]}, {"operator"}),
    "bulk.requested": ({"runs": 1}, {"operator"}),
    "bulk.advanced": ({"lists": 1}, NOTHING),
    "case.resolved": ({"step": 1, "note": "n", "outcome": "waived"}, {"operator"}),
    **{kind: ({}, NOTHING) for kind in ("import.started", "import.finished", "event.unreadable", "made.up")},
    "run.expired": ({"deadline": "lease"}, NOTHING),
    **{
        kind: ({"step": 1}, NOTHING) for kind in ("step.abandoned", "command.expired", "step.unblocked", "case.overdue")
    },
    "command.issued": ({"step": 1, "kind": "undo", "within": 1}, NOTHING),
    "verdict": ({"step": 1, "status": "reversed"}, NOTHING),
}


@pytest.fixture
def exchange(address):
    """On a ledger where the app `theirs` has a run with an open case."""
    app = Helpdesk("theirs")
    with Ledger(app.catalog, address, token=secret_of("theirs-worker")) as ledger:
        with failing(ledger, "their-job"):
            app.ship_laptop("9 Secret St")
        assert outcome(ledger, "their-job") == ["needs_human/irreversible"]
        with ledger.run("their-done-job") as run:
            run.savepoint("start")
    with httpx.Client(base_url=address, trust_env=False) as client:

        def send(token, part, call):
            headers = {"Authorization": f"Bearer {secret_of(token)}"}
            response = client.post(PATH, json={part: [to_builtins(call)]}, headers=headers)
            assert response.status_code == 200, response.text
            return response.json()[part][0]

        send("theirs-agent", "events", cloud_event("run.started", "their-live-job", owner="o", app="theirs", lease=600))
        for kind in ("bulk.listed", "bulk.requested"):
            send("operator", "events", event_by("operator", kind, SUBJECT_PREFIX + "earlier"))
        until(lambda: is_relayed(address))
        yield send


def is_relayed(address):
    return any(SUBJECT_PREFIX.encode() in row[3] for row in SERVED[address].queries.rows_of("their-job"))


def event_by(token, kind, run_id):
    is_an_act = kind.startswith(("case.", "bulk.")) or kind.endswith("requested")
    return cloud_event(kind, run_id, **EVENTS[kind][0], **({"by": token} if is_an_act else {}))


def stored(address):
    return list(SERVED[address].queries.events())


def test_the_tables_here_leave_nothing_out():
    asked = {type(question) for question, _ in [*questions_about("run", "app"), *LISTS]}
    assert asked == {kind for kind in QUESTIONS if "subscription" not in kind.__module__}
    assert {f"rollback.{kind}" for kind in EVENTS} > {kind.TYPE for kind in events.LEDGER_EVENTS}


def test_each_question_is_answered_for_its_roles_alone(exchange):
    for question, roles in [*questions_about("their-job", "theirs"), *LISTS]:
        faults = {role: exchange(role, "questions", question).get("fault") for role in ROLES}
        assert faults == {role: None if role in roles else "denied" for role in ROLES}, question


def test_each_event_is_appended_for_its_roles_alone(exchange, address):
    for kind, (_, roles) in EVENTS.items():
        subject = {"child": "their-live-job", "bulk": SUBJECT_PREFIX + "new"}.get(kind.partition(".")[0], "their-job")
        sent = {role: event_by(role, kind, subject) for role in ROLES}
        faults = {role: exchange(role, "events", event).get("fault") for role, event in sent.items()}
        assert faults == {role: None if role in roles else "denied" for role in ROLES}, kind
        log = b"".join(row[3] for row in stored(address)).decode()
        assert {role for role, event in sent.items() if event["id"] in log} == roles, kind


@pytest.mark.parametrize("role", sorted(ROLES))
def test_an_apps_token_can_neither_read_nor_write_another_apps_runs(role, exchange, address):
    token, before = f"ours-{role}", stored(address)
    pairs = zip(questions_about("their-job", "theirs"), questions_about("unknown", "theirs"), strict=True)
    for (question, _), (about_no_run, _) in pairs:
        answer = exchange(token, "questions", question)
        assert answer["fault"] in ("denied", "unknown"), question
        assert re.sub("their-(done-)?job", "unknown", str(answer)) == str(exchange(token, "questions", about_no_run))
    for question, _ in LISTS:
        assert "their-" not in str(exchange(token, "questions", question)), question
    for kind in EVENTS:
        for run_id in ("their-job", "their-live-job"):
            answer = exchange(token, "events", event_by(token, kind, run_id))
            refusals = ("denied", "invalid") if kind.startswith("bulk.") else ("denied",)
            assert answer.get("fault") in refusals or answer["answer"] == ["the run has not started", None, False]
    if role in AGENTS:
        taken = exchange(token, "events", cloud_event("run.started", "their-job", owner="o", app="ours"))
        assert taken == {"answer": ["the run id is already used", None, False]}
    assert stored(address) == before


def test_nobody_acts_under_another_name_or_as_the_ledger(exchange):
    assert (
        "under its token's name"
        in exchange("operator", "events", event_by("ana", "case.claimed", "their-job"))["detail"]
    )
    renewal = event_by("worker", "run.renewed", "their-live-job")
    for forged in ({"causationid": "x"}, {"source": "rollback-ledger/processor"}):
        assert exchange("worker", "events", renewal | forged)["fault"] == "denied"


def test_an_agents_token_rolls_back_and_lists_cases_only_if_it_is_limited_to_its_apps(exchange, address):
    catalog = Helpdesk("theirs").catalog
    with Ledger(catalog, address, token=secret_of("agent"), worker=False) as ledger:
        for attempt in (ledger.cases, lambda: ledger.rollback("their-live-job")):
            with pytest.raises(AccessDenied, match="will do if it is limited to its apps"):
                attempt()
    with Ledger(catalog, address, token=secret_of("theirs-agent"), worker=False) as ledger:
        ledger.rollback("their-live-job")
        assert ledger.wait("their-live-job", 60).failure == "theirs-agent asked for a rollback."
        assert [case.id for case in ledger.cases()] == ["their-job:1"]


@pytest.mark.parametrize(
    ("token", "message"),
    [
        ("theirs-worker", "is for theirs, and not for 'ours'"),
        ("ours-agent", "needs the role worker, .* `worker=False`"),
        ("viewer", "needs the role worker, and the token viewer has viewer"),
        ("nobody", "does not know this token"),
        (None, "needs a token. Give one in `token=` or ROLLBACK_LEDGER_TOKEN"),
    ],
)
def test_a_token_that_will_not_do_is_refused_when_the_ledger_is_opened(token, message, address):
    with (
        pytest.raises(AccessDenied, match=message),
        Ledger(Helpdesk("ours").catalog, address, token=token and secret_of(token)),
    ):
        pass


def test_a_bad_call_fails_alone(address):
    start = cloud_event("run.started", "job", owner="o", app="ours")
    body = {"events": [{"id": 1}, start], "questions": [{"ask": "Everything"}, to_builtins(q.StatusOf("job"))]}
    options = {"headers": {"Authorization": f"Bearer {secret_of('worker')}"}, "trust_env": False}
    reply = httpx.post(address + PATH, json=body, **options).json()
    assert [each.get("fault") for each in reply["events"] + reply["questions"]] == ["invalid", None, "invalid", None]
    assert [httpx.post(address + PATH, content=junk, **options).status_code for junk in (b"", b"[" * 9000)] == [422] * 2
    with closing(locate(address, token=secret_of("viewer")).open()) as log:
        assert log.user == "viewer"
