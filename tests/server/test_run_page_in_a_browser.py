"""A run's page and a resource's history in a real Chromium."""

import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect

from rollback_ledger import Catalog, Ledger
from rollback_ledger.connectors.files import FileActions
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.http import HttpRun, ok, secret_of
from tests.support.notes import Notes
from tests.support.systems import Roles
from tests.support.waiting import PATIENCE

PHONE = {"viewport": {"width": 375, "height": 740}}


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]


def rolled_back_policy(url, **options):
    app = Helpdesk(settle=0, **options)
    with Ledger(app.catalog, url) as ledger:
        with failing(ledger, "r"):
            app.assign_policy("LT-1")
        assert outcome(ledger, "r") == ["reversed"]
    return app


def test_a_check_that_nobody_answers_is_no_match(either_server, visit):
    app = rolled_back_policy(either_server.url, confirm_within=4)
    page = visit(either_server, "/run?id=r")
    comparison = page.locator(".comparison")
    expect(comparison).to_contain_text("Match.")
    page.get_by_role("button", name="Check again").click()
    expect(comparison).to_contain_text("Nobody answered")
    expect(comparison).not_to_contain_text("Match.")

    with Ledger(app.catalog, either_server.url):
        page.get_by_role("button", name="Check again").click()
        expect(comparison).to_contain_text("Match. It is still gone.")
        expect(comparison).not_to_contain_text("Nobody")


def test_a_check_waits_in_plain_sight_while_no_processor_runs(kafka, kafka_url, serve, visit):
    rolled_back_policy(kafka_url)
    page = visit(serve(kafka_url), "/run?id=r")
    expect(page.locator(".comparison")).to_contain_text("Match.")
    kafka.stop_processors()
    page.get_by_role("button", name="Check again").click()
    expect(page.locator(".comparison")).to_contain_text("Nobody has answered the check yet. Is a processor running?")
    expect(page.locator(".comparison.match")).to_have_count(0)


def test_a_probe_that_hangs_or_raises_is_no_match(server, visit):
    app, may_go_on = Roles(), threading.Event()

    def fail():
        assert may_go_on.wait(PATIENCE)
        raise ConnectionError("503")

    with Ledger(app.catalog, server.url) as ledger:
        with ledger.run("r"):
            app.set_role("editor")
        page = visit(server, "/run?id=r")
        comparison = page.locator(".comparison")
        page.get_by_role("button", name="Check again").click()
        expect(comparison).to_contain_text("Match.")
        app.role.read = fail
        page.get_by_role("button", name="Check again").click()
        try:
            expect(comparison).to_contain_text("Nobody has answered the check yet.")
            expect(comparison).not_to_contain_text("Match.")
        finally:
            may_go_on.set()
        expect(comparison).to_contain_text("ConnectionError: 503")
        expect(comparison).to_contain_text("The latest read gave no answer")
        expect(page.locator(".comparison.match")).to_have_count(0)


def test_the_open_cases_of_a_long_run_and_its_child_come_first(either_server, visit):
    app = Notes()
    with Ledger(app.catalog, either_server.url) as ledger:
        with failing(ledger, "long") as run:
            for number in range(55):
                app.write(f"note {number}")
            app.announce("ours")
            with ledger.run("child", parent=run.handle):
                app.announce("the child's")
        outcome(ledger, "long")
        page = visit(either_server, "/run?id=long", **PHONE)
        expect(page.get_by_role("article").first).to_be_in_viewport()
        first_two = [article.get_attribute("aria-label") for article in page.get_by_role("article").all()[:2]]
        assert sorted(first_two) == ["Case child:1", "Case long:56"]
        for case_id in ("long:56", "child:1"):
            case = page.get_by_role("article", name=f"Case {case_id}")
            case.get_by_label("Note").fill("Taken back.")
            assert fits(page)
            case.get_by_role("button", name="Mark compensated").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("long resolved")


@pytest.mark.parametrize("has_script", [True, False])
def test_a_blank_reason_is_asked_for_in_the_form(server, chromium, has_script):
    app = Notes()
    with (
        Ledger(app.catalog, server.url) as ledger,
        chromium.new_page(base_url=server.address, java_script_enabled=has_script) as page,
    ):
        with ledger.run("r") as run:
            app.write("first")
            run.savepoint("a&b")
            app.write("second")
        page.goto("/run?id=r")
        page.get_by_label("Token").fill(secret_of("dana"))
        page.get_by_role("button", name="Sign in").click()

        def give_a_reason_at_last(button):
            before = list(app.notes)
            for blank in ("   ", "\n\t\u00a0\u200b"):
                page.get_by_label("Reason").fill(blank)
                page.get_by_role("button", name=button).click()
                expect(page.locator("form .alarm")).to_be_visible()
                expect(page.locator("form .alarm")).to_contain_text("Give a reason")
                expect(page.get_by_label("Reason")).to_be_focused()
                assert app.notes == before
            page.get_by_label("Reason").fill("Wrong\nnotes.")
            page.get_by_role("button", name=button).click()
            expect(page.locator(".timeline")).to_be_visible()

        page.get_by_role("link", name="Go back here").click()
        give_a_reason_at_last("Go back to this savepoint")
        assert outcome(ledger, "r") == ["applied", "reversed"]
        page.get_by_text("Roll this run back").click()
        give_a_reason_at_last("Roll back")
        expect(page.locator(".timeline")).to_contain_text("dana asked for a rollback: Wrong notes.")
        assert outcome(ledger, "r") == ["reversed", "reversed"]
        asked = [entry["text"] for entry in ok(server.viewer.get("/runs/r/timeline")) if "asked" in entry["text"]]
        assert len(asked) == 2


def test_a_file_steps_evidence_is_in_plain_words(server, visit):
    catalog, path = Catalog("desk"), Path("motd").absolute()
    files = FileActions(catalog)
    with Ledger(catalog, server.url) as ledger:
        with failing(ledger, "r"):
            files.write(path, "new", mode=0o644)
            path.chmod(0o600)
        assert outcome(ledger, "r") == ["needs_human/conflict"]
    page = visit(server, **PHONE)
    for address in ("/", "/run?id=r", "/case?id=r:1"):
        page.goto(address)
        case = page.get_by_role("article", name="Case r:1")
        expect(case.locator(".values")).to_contain_text("permissionsrw-r--r--")
        row = case.get_by_role("row").filter(has_text="permissions")
        expect(row.get_by_role("cell")).to_contain_text(["absent", "rw-r--r--", "rw-------"])
        assert fits(page)
    page.get_by_text("Whole values").click()
    expect(page.locator(".wholes > div").first).to_contain_text("nothing")
    expect(page.locator(".wholes > div").last).to_contain_text("rw-------")
    assert not {"mode", "420", "384", "sha256", "inode", "null"} & set(case.inner_text().split())

    case.get_by_role("link", name="History of").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(str(path))


def test_a_resources_history_follows_what_is_done_to_it(either_server, visit):
    name = "../users/Zoë?a=1&b=%2F#<img src=x>" + "W" * 100
    app = Roles(resource=lambda: name)
    with Ledger(app.catalog, either_server.url) as ledger:
        for role in ("editor", "admin"):
            with ledger.run(f"make-{role}"):
                app.set_role(role)
        page = visit(either_server, "/run?id=make-editor", **PHONE)
        page.get_by_role("link", name="History of").click()
        expect(page.get_by_role("heading", level=1)).to_have_text(name)
        expect(page.locator("article .badge.applied")).to_have_count(2)
        expect(page.locator("#standing")).to_contain_text("make-admin")
        assert fits(page) and page.locator("main img").count() == 0

        ok(either_server.dana.post("/runs/make-admin/rollback", json={"reason": "Bad release."}), 202)
        expect(page.get_by_role("article").first).to_contain_text("dana asked for a rollback: Bad release.")
        expect(page.get_by_role("article").first.locator("header .badge")).to_have_text("reversed")
        expect(page.locator("#standing")).to_contain_text("make-editor")
        page.locator("#standing").get_by_role("link").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("make-editor completed")


def test_the_longest_name_of_a_resource_fits_a_link_and_a_phone(server, visit):
    name = "\U0001d4c0" * 4000
    HttpRun(server.agent, "r").step(resource=name, turn=1)
    page = visit(server, "/run?id=r", **PHONE)
    assert fits(page)
    page.get_by_role("link", name="History of").click()
    expect(page.get_by_role("article")).to_contain_text("ship_laptop")
    assert fits(page)


def test_a_childs_labels_lead_to_the_runs_that_share_them(server, visit):
    value = "7 & <b>=Zoë#"
    with Ledger(Notes().catalog, server.url) as ledger:
        with ledger.run("parent", labels={"version": value}) as run, ledger.run("child", parent=run.handle):
            pass
        with ledger.run("other", labels={"version": "7"}):
            pass
    page = visit(server, "/run?id=child")
    page.get_by_role("link", name=f"version={value}").click()
    expect(page.locator("main a[data-row]")).to_have_text(["child", "parent"])
