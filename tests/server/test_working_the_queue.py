"""The queue in a real Chromium, while other people and the ledger change it."""

import threading
from contextlib import closing

import pytest
from playwright.sync_api import expect

from rollback_ledger import Ledger
from rollback_ledger.reaching.locations import locate
from rollback_ledger.server import serving
from tests.support.helpdesk import Helpdesk, failing, outcome
from tests.support.http import PEOPLE, ok, secret_of, shipped_box, tokens_for
from tests.support.notes import Notes
from tests.support.queue import STUCK
from tests.support.waiting import PATIENCE, until

TALL = {"viewport": {"width": 1280, "height": 1400}}


def card(page, case_id):
    return page.get_by_role("article", name=f"Case {case_id}")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def aim_at(page, control):
    expect(control).to_be_enabled()
    control.scroll_into_view_if_needed()
    box = control.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def press(page, count=1):
    """Wherever the pointer is, and whatever is there."""
    page.mouse.down(click_count=count)
    page.mouse.up(click_count=count)


def claims(server):
    return {case["run_id"]: case["claimed_by"] for case in ok(server.viewer.get("/cases"))["items"]}


def sign_in_here(page, name="dana"):
    page.get_by_label("Token").fill(secret_of(name))
    button(page, "Sign in").click()


def stuck(ledger, app, *run_ids):
    for run_id in run_ids:
        with failing(ledger, run_id):
            app.assign_policy(run_id)
        assert outcome(ledger, run_id) == ["needs_human/undo_failed"]


def test_300_like_cases_are_cleared_in_under_ten_clicks(either_server, visit):
    server, app = either_server, Helpdesk()
    with Ledger(app.catalog, server.url) as ledger:
        for run in range(10):
            with failing(ledger, f"hire-{run}"):
                for number in range(30):
                    app.ship_laptop(f"{number} Main St")
        assert [len(outcome(ledger, f"hire-{run}")) for run in range(10)] == [30] * 10
    shipped_box(server, "unlike", action="send_mail")
    page, clicks = visit(server), []
    page.expose_function("countClick", lambda: clicks.append(1))
    page.add_init_script("addEventListener('pointerdown', () => countClick())")
    page.reload()

    page.get_by_role("link", name="Cases like this").first.click()
    page.get_by_role("link", name="Select all that fit").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("300 cases selected")
    shipped_box(server, "opened-since")
    page.get_by_label("Note").click()
    page.keyboard.type("Recalled.")
    button(page, "Mark 300 compensated").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Resolved 300 of 300 cases.")
    assert list(claims(server)) == ["unlike", "opened-since"]
    assert len(clicks) == 4


def test_ticked_cases_stay_ticked_while_the_list_changes_and_can_be_reopened(server, visit):
    _, taken, _ = (shipped_box(server, run_id) for run_id in "abc")
    page = visit(server)
    for case_id in ("a:1", "b:1"):
        card(page, case_id).get_by_label("Select").check()
    shipped_box(server, "urgent", terms={"respond_within": 1})
    ok(server.omar.post(f"{taken}/claim"))
    expect(card(page, "b:1")).to_contain_text("claimed by omar")
    page.get_by_role("button", name="Act on selected").click()
    page.get_by_label("Note").fill("Cheap.")
    button(page, "Waive 2").click()
    expect(page.get_by_role("row").nth(1)).to_contain_text("omar has claimed the case")
    assert list(claims(server)) == ["urgent", "b", "c"]

    page.goto("/?status=closed")
    page.get_by_label("Note").fill("It was not.")
    button(page, "Reopen").click()
    expect(page.get_by_role("status")).to_contain_text("Case a:1 is open again.")


def test_a_click_goes_to_the_case_that_was_seen_and_claim_tells_who_was_first(either_server, visit):
    server = either_server
    above, _, below = (shipped_box(server, run_id) for run_id in "abc")
    page = visit(server, **TALL)
    aim_at(page, button(card(page, "b:1"), "Claim"))
    shipped_box(server, "urgent", terms={"respond_within": 1})
    expect(card(page, "urgent:1")).to_be_attached()
    for case in (above, "/cases/urgent:1"):
        ok(server.omar.post(f"{case}/waive", json={"reason": "Cheap."}))
    expect(page.locator("article:not(.gone)")).to_have_count(2)
    press(page)
    assert until(lambda: any((now := claims(server)).values()) and now) == {"b": "dana", "c": None}

    expect(page.get_by_role("article")).to_have_count(2)
    aim_at(page, button(card(page, "c:1"), "Claim"))
    ok(server.omar.post(f"{below}/claim"))
    expect(card(page, "c:1")).to_contain_text("claimed by omar")
    press(page)
    expect(page.get_by_role("status")).to_contain_text("omar has claimed the case")
    assert claims(server)["c"] == "omar"
    page.get_by_text("Take it from them").click()
    button(page, "Release their claim").click()
    until(lambda: claims(server)["c"] is None)


def test_a_double_click_or_a_held_key_acts_once(server, visit):
    for run_id in "abc":
        shipped_box(server, run_id)
    page, posts = visit(server, "/?status=unclaimed", **TALL), []
    page.on("request", lambda request: request.method == "POST" and posts.append(request))
    aim_at(page, button(card(page, "a:1"), "Claim"))
    press(page)
    expect(card(page, "a:1")).to_have_count(0)
    press(page, count=2)

    page.goto("/")
    button(card(page, "c:1"), "Claim").focus()
    page.keyboard.down("Enter")
    expect(button(card(page, "c:1"), "Release")).to_be_enabled()
    page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    page.goto("/")
    assert (len(posts), claims(server)) == (2, {"a": "dana", "b": None, "c": "dana"})


def test_a_button_that_slides_under_a_finger_is_deaf_for_a_moment(server, visit):
    first, _ = shipped_box(server, "a"), shipped_box(server, "b")
    page = visit(server, **TALL)
    box = button(card(page, "a:1"), "Claim").bounding_box()
    # In the page, so that the tap follows the update however busy the machine is.
    tap_on_the_next_update = """({x, y}) => new MutationObserver((_, observer) => {
        observer.disconnect();
        document.elementFromPoint(x + 9, y + 9).dispatchEvent(new MouseEvent("click", {detail: 1, cancelable: true}));
    }).observe(document.querySelector("[data-key=cases]"), {childList: true})"""
    page.evaluate(tap_on_the_next_update, box)
    ok(server.omar.post(f"{first}/waive", json={"reason": "Cheap."}))
    expect(page.get_by_role("status")).to_contain_text("nothing was done")
    assert claims(server) == {"b": None}


def test_a_link_in_another_live_list_stays_under_the_pointer(server, visit):
    shipped_box(server, "seen")
    page = visit(server, "/runs")
    aim_at(page, page.get_by_role("link", name="seen"))
    shipped_box(server, "newer")
    expect(page.get_by_role("link", name="newer")).to_be_attached()
    press(page)
    expect(page.get_by_role("heading", level=1)).to_contain_text("seen")


def test_a_retry_keeps_note_claim_and_urgency_and_its_card_shows_how_it_ends(either_server, visit):
    server, gate = either_server, threading.Event()

    def unassign(step):
        if is_locked:
            raise PermissionError("the policy is locked")
        gate.wait(PATIENCE)
        app.policies.clear()

    app, is_locked = Helpdesk(**{**STUCK, "reverse": unassign}, respond_within=0.001), True
    with Ledger(app.catalog, server.url) as ledger:
        stuck(ledger, app, "hire")
        due_at = ok(server.viewer.get("/cases/hire:1"))["due_at"]
        page = visit(server)
        case = card(page, "hire:1")
        for note, act, news in [("Mine.", "Claim", "claimed by dana"), ("Again.", "Retry the undo", "retry failed")]:
            case.get_by_label("Note").fill(note)
            button(case, act).click()
            expect(case).to_contain_text(news)
            expect(case.get_by_label("Note")).to_have_value("")
        expect(case.locator("header")).to_contain_text("claimed by dana Overdue")
        now = ok(server.viewer.get("/cases/hire:1"))
        assert (now["due_at"], [comment["note"] for comment in now["comments"]]) == (due_at, ["Mine.", "Again."])

        is_locked = False
        expect(case.locator("form[aria-busy]")).to_have_count(0)
        button(case, "Retry the undo").click()
        expect(case).to_contain_text("The retry is under way.")
        gate.set()
        for _ in ("in the queue", "on its own page"):
            expect(case).to_contain_text("The retry succeeded")
            expect(case.locator("header .badge")).to_have_text(["reversed"])
            expect(case).not_to_contain_text("the policy is locked")
            page.goto("/case?id=hire:1")


def test_compensated_while_the_probe_reads_applied_is_warned_of_and_stays_in_sight(either_server, visit):
    server, app = either_server, Helpdesk(**STUCK)
    with Ledger(app.catalog, server.url) as ledger:
        stuck(ledger, app, "hire")
        page = visit(server)
        expect(page.locator(".caution")).to_contain_text("the change is still there")
        page.get_by_label("Note").fill("Removed it.")
        button(page, "Mark compensated").click()
        expect(page.get_by_role("status")).to_contain_text("the change is still there")
        for path in ("/?status=closed", "/case?id=hire:1", "/"):
            expect(card(page, "hire:1").locator("header")).to_contain_text("still applied")
            page.goto(path)


def test_what_is_typed_during_a_slow_save_stays(server, visit):
    case = shipped_box(server)
    page, held = visit(server), []
    page.route("**/case", lambda route: held.append(route))
    note = page.get_by_label("Note")
    note.fill("Called them.")
    with page.expect_request("**/case"):
        button(page, "Comment").click()
    note.press("End")
    note.press_sequentially(" No answer")
    held[0].continue_()
    expect(page.locator(".notes")).to_contain_text("Called them.")
    expect(note).to_have_value("No answer")
    assert [comment["note"] for comment in ok(server.viewer.get(case))["comments"]] == ["Called them."]


@pytest.mark.parametrize(
    ("path", "send"),
    [("/", "Comment"), ("/cases", "Waive 1"), ("/run?id=r", "Roll back"), ("/rewind?id=r&to=s", "Go back to this")],
)
def test_no_textarea_cuts_a_long_paste_or_loses_its_text_with_the_session(server, visit, path, send):
    shipped_box(server)
    app = Notes()
    with Ledger(app.catalog, server.url) as ledger, ledger.run("r") as run:
        run.savepoint("s")
        app.write("note")
    page = visit(server)
    page.goto(path)
    if path.startswith("/run"):
        page.get_by_text("Roll this run back").click()
    field, send = page.locator("textarea"), page.get_by_role("button", name=send)
    field.focus()
    page.keyboard.insert_text("x" * 4100)
    expect(page.get_by_text("This has 4,100 characters, and the limit is 4,000.")).to_be_visible()
    expect(field).to_have_value("x" * 4100)

    field.fill("A long story.")
    page.context.clear_cookies(name="rollback_ledger_session")
    send.click()
    page.get_by_role("link", name="Sign in").or_(page.get_by_role("link", name="Back to the page")).click()
    sign_in_here(page)
    expect(field).to_have_value("A long story.")
    with page.expect_response(lambda response: response.request.method == "POST") as saved:
        send.click()
    assert saved.value.status < 400
    page.wait_for_url(lambda _: True)
    until(lambda: "A long story." not in page.evaluate("JSON.stringify(sessionStorage)"))


@pytest.mark.parametrize("with_script", [True, False])
def test_signing_in_from_a_page_that_has_outlived_the_server_and_its_cookie(sqlite_url, chromium, with_script):
    tokens = tokens_for(PEOPLE)
    with closing(locate(sqlite_url).open()) as log, chromium.new_page(java_script_enabled=with_script) as page:
        with serving(log, port=0, tokens=tokens) as address:
            page.goto(f"{address}/runs")
        page.context.clear_cookies()
        with serving(log, port=int(address.rpartition(":")[2]), tokens=tokens):
            sign_in_here(page)
            if not with_script:
                expect(page.get_by_role("alert")).to_contain_text("Enter the token again.")
                sign_in_here(page)
            expect(page.get_by_role("heading", level=1)).to_have_text("Runs")


def test_the_keyboard_keeps_its_place_when_its_case_leaves(server, visit):
    for run_id in "abc":
        shipped_box(server, run_id)
    page = visit(server)
    for closed, next_in_line in [("b:1", "c:1"), ("c:1", "a:1")]:
        card(page, closed).get_by_label("Note").fill("Cheap.")
        for key in ("Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        expect(card(page, next_in_line)).to_be_focused()


def test_many_comments_stay_compact_and_a_viewer_is_told_why_there_are_no_buttons(server, visit):
    case = shipped_box(server)
    for number in range(25):
        ok(server.omar.post(f"{case}/comment", json={"note": f"Call {number}.\n" * 300}))
    page = visit(server)
    button(page, "Sign out").click()
    sign_in_here(page, "viewer")
    expect(page.get_by_text("You are signed in as a viewer")).to_be_visible()
    for path, tallest in [("/", 100), ("/case?id=onboard-42:1", 300)]:
        page.goto(path)
        expect(page.locator("main")).to_contain_text("need an operator's token")
        assert page.locator(".notes").bounding_box()["height"] < tallest
    page.get_by_text("Comments in full").click()
    expect(page.locator(".notes details li").first).to_contain_text("Call 5.\n" * 300)
