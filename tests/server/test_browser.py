"""The console in a real Chromium."""

from playwright.sync_api import expect

from rollback_ledger import Ledger
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.http import HttpRun, ok, shipped_box
from tests.support.notes import Notes
from tests.support.scenes import conflict, never_seen


def test_a_shipped_box_goes_from_open_to_compensated_and_its_run_to_resolved(either_server, visit):
    server, app = either_server, Helpdesk()
    page = visit(server)
    expect(page.get_by_text("Nothing has been recorded yet")).to_be_visible()
    with Ledger(app.catalog, server.url) as ledger:
        with failing(ledger, "onboard/42?"):
            app.provision()
        assert outcome(ledger, "onboard/42?") == ["reversed", "reversed", "needs_human/irreversible"]

        case = page.get_by_role("article", name="Case onboard/42?:3")
        expect(case).to_contain_text("Intercept TRK-1 on its way to 1 Main St.")
        expect(case.get_by_role("button", name="Retry")).to_have_count(0)
        case.get_by_role("button", name="Claim").click()
        expect(case).to_contain_text("claimed by dana")
        case.get_by_label("Note").fill("The carrier sent it back.")
        case.get_by_role("button", name="Mark compensated").click()
        expect(page.get_by_text("Nothing needs a person")).to_be_visible()

        page.get_by_role("link", name="Runs").click()
        page.get_by_role("link", name="onboard/42?").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("onboard/42? resolved")
        expect(page.get_by_role("article", name="Step 3").locator(".reported")).to_contain_text("compensated")
        expect(page.locator(".timeline")).to_contain_text("closed the case as compensated: The carrier sent it back.")
        assert outcome(ledger, "onboard/42?") == ["reversed", "reversed", "compensated/irreversible"]


def test_roll_back_then_check_again_and_see_red(server, visit):
    app = Helpdesk()
    with Ledger(app.catalog, server.url) as ledger:
        with ledger.run(".."):
            app.assign_policy("LT-1")
        page = visit(server, "/run?id=..")
        page.get_by_text("Roll this run back").click()
        expect(page.locator(".preview")).to_contain_text("Reverse it")
        page.get_by_label("Reason").fill("Wrong device.")
        page.get_by_role("button", name="Roll back").click()
        comparison = page.locator(".comparison")
        expect(comparison).to_contain_text("Match. This read earned the verdict.")

        app.policies.add("LT-1")
        page.get_by_role("button", name="Check again now").click()
        expect(comparison).to_contain_text("Mismatch. It was confirmed as gone, and is back.")
        expect(comparison).to_have_css("border-top-color", "rgb(179, 32, 42)")
        expect(page.get_by_role("heading", level=1)).to_contain_text("needs human")


def test_the_keyboard_is_enough_and_updates_keep_a_half_written_note(server, visit):
    first, second = shipped_box(server, "first"), shipped_box(server, "second")
    page = visit(server)
    for key in ("j", "j", "j", "k", "j", "Tab", "Tab", "Tab", "Tab"):
        page.keyboard.press(key)
    page.keyboard.type("Back ")

    shipped_box(server, "urgent", terms={"respond_within": 0.001})
    ok(server.omar.post(f"{first}/waive", json={"reason": "Cheap."}))
    expect(page.locator("article .muted > a")).to_have_text(["urgent", "second"])
    expect(page.get_by_role("article").first).to_contain_text("Overdue")
    page.keyboard.type("in stock.")
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("status")).to_contain_text("Case second:1 is closed as compensated.")
    assert ok(server.viewer.get(second))["note"] == "Back in stock."

    expect(page.get_by_role("article")).to_have_count(1)
    page.get_by_label("Note").fill("I called the")
    ok(server.omar.post("/cases/urgent:1/waive", json={"reason": "Cheap."}))
    expect(page.locator(".case.gone").get_by_label("Note")).to_have_value("I called the")
    page.get_by_role("button", name="Mark compensated").click()
    expect(page.get_by_role("status")).to_contain_text("it was waived by omar")

    server.log.queries.database.close()
    expect(page.get_by_role("alert")).to_contain_text("This page may be out of date.")


def test_untrusted_text_stays_text_and_fits_a_phone(server, visit):
    hostile = "\"><img src=x onerror=alert(1)>{{7*7}}'" + "W" * 120
    run = HttpRun(server.agent, hostile, app=hostile)
    run.step(hostile, args={hostile: hostile}, result=hostile, next_steps=[f"{hostile}\u202e\x1b"], untagged=True)
    run.fail(hostile)
    page = visit(server, viewport={"width": 360, "height": 740})
    page.get_by_label("Note").fill(hostile)
    page.get_by_role("button", name="Comment").click()
    expect(page.locator(".notes")).to_contain_text(hostile)
    expect(page.locator(".next-steps")).to_have_text(hostile + r"\u202e\x1b")

    links = [link.get_attribute("href") for link in page.locator("article a").all()]
    for path in ["/", *links, "/runs", "/overview", "/audit"]:
        page.goto(path)
        expect(page.locator("main")).to_contain_text(hostile)
        assert page.locator("main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path


def test_a_conflicts_values_fit_a_phone_and_a_change_that_never_showed_is_waived(server, visit):
    conflict(server.url, owner="<img src=x>" + "W" * 300)
    never_seen(server.url)
    page = visit(server, "/case?id=edit:1", viewport={"width": 360, "height": 740})
    expect(page.locator(".evidence .foreign")).to_contain_text("<img src=x>WWW")
    page.get_by_text("Whole values").click()
    expect(page.locator(".wholes pre").last).to_contain_text('"etag": 3')
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.goto("/case?id=invite:1")
    page.get_by_label("Note").fill("Zoe is not in the group.")
    page.locator("button.primary").click()
    expect(page.get_by_role("status")).to_contain_text("Case invite:1 is closed as waived.")


def test_going_back_by_keyboard_on_a_phone_and_following_the_tree(server, visit):
    app, hostile = Notes(), "\"><img src=x onerror=alert(1)>{{7*7}}&to=b#'" + "W" * 120
    gate = app.hold("child")
    with Ledger(app.catalog, server.url) as ledger:
        with ledger.run("r") as run:
            app.write("kept")
            run.savepoint(hostile)
            with ledger.run(hostile, parent=run.handle):
                app.write("child")
        page = visit(server, "/run?id=r", viewport={"width": 360, "height": 740})
        for key in ("j", "j", "Tab", "Enter"):
            page.keyboard.press(key)
        expect(page.get_by_role("heading", level=1)).to_have_text(f"Go back to savepoint {hostile}")
        expect(page.locator(".preview")).to_contain_text(f"Child {hostile}: 1. write")
        assert (page.locator("main img").count(), page.evaluate("document.documentElement.scrollWidth")) == (0, 360)
        page.get_by_label("Reason").fill(hostile)
        for key in ("Tab", "Enter"):
            page.keyboard.press(key)

        expect(page.locator(".tree .rewind .badge")).to_have_text("rolling back")
        gate.open()
        expect(page.locator(".tree .badge")).to_have_text(["applied", "rolled back", "reversed", "rolled back"])
        expect(page.get_by_role("heading", level=1)).to_have_text("r completed")
        assert (page.locator("main img").count(), page.evaluate("document.documentElement.scrollWidth")) == (0, 360)
        page.locator(".tree .child").get_by_role("link").click()
        expect(page.locator(".heading")).to_contain_text("child of r")
    assert app.notes == ["kept"]
