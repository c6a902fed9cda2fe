"""The default experiment, run once as a user would run it."""

import json
import os
import re
import subprocess

import pytest
from playwright.sync_api import sync_playwright

from rollback_ledger.demo.plan import Stage
from tests.demo.support import AFTER_SHIPMENT, assert_honest, landed, reaching
from tests.support.tools import COMMAND, require

pytestmark = pytest.mark.timeout(400)

SEED, RUNS = 1, 50
POLICIES, SHIPMENTS = reaching(Stage.POLICY, SEED, RUNS), reaching(Stage.SHIPMENT, SEED, RUNS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("demo")


@pytest.fixture(scope="module")
def summary(folder):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ROLLBACK_LEDGER_")}
    # Everything that it might write to is this folder, and it must not use a ledger that is only configured.
    environment |= dict.fromkeys(["TMPDIR", "HOME", "XDG_STATE_HOME"], str(folder))
    environment["ROLLBACK_LEDGER_URL"] = f"sqlite:///{folder}/production.db"
    command = [*COMMAND, "demo", "--json", "--html", "demo.html"]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "150/150" in done.stderr
    return json.loads(done.stdout)


def test_the_ledger_has_no_false_success_and_misses_no_reversal(summary):
    assert_honest(summary)
    steps = len(reaching(Stage.AUDIT, SEED, RUNS)) + len(POLICIES) + len(SHIPMENTS)
    tagged = summary["tagged"]
    assert summary["uniform"]["attempts"] == tagged["attempts"] == tagged["reversed"] + tagged["needs_human"] == steps
    assert tagged["by_class"]["true_side_effect"]["needs_human"] == len(SHIPMENTS)
    assert tagged["by_class"]["file_state"]["needs_human"] == 0


def test_the_uniform_rate_follows_from_the_parameters(summary):
    files, policies, shipments = summary["uniform"]["by_class"].values()
    changed = [scenario for scenario in POLICIES if landed(Stage.POLICY, scenario)]
    dropped = sum(scenario.dropped_removals > 0 for scenario in changed)
    assert files["false_successes"] == 0
    assert policies["false_at_end"] == dropped
    # On a slow machine a delayed removal can land before the answer is read.
    assert dropped <= policies["false_successes"] <= sum(bool(s.delay or s.dropped_removals) for s in changed)
    assert shipments["false_successes"] == sum(s.box_leaves and landed(Stage.SHIPMENT, s) for s in SHIPMENTS)


def test_deferring_saves_the_case_of_each_run_that_fails_after_the_shipment(summary):
    saved = sum(scenario.fails_at == AFTER_SHIPMENT for scenario in SHIPMENTS)
    assert summary["deferred"]["cases_saved"] == summary["deferred"]["not_applied"] == saved > 0


def test_it_leaves_nothing_but_the_page(summary, folder):
    assert [path.name for path in folder.iterdir()] == ["demo.html"]


def test_the_page_marks_each_mismatch_in_red_and_in_words(summary, folder):
    chromium = require("chromium", "install Debian's chromium package")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page, requests = browser.new_page(viewport={"width": 390, "height": 800}), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((folder / "demo.html").as_uri())
        assert requests == [page.url]
        assert page.evaluate("document.documentElement.scrollWidth") == 390

        rows, mismatches = page.locator("#runs tbody tr"), page.locator("#runs li", has_text="False success")
        assert (rows.count(), mismatches.count()) == (RUNS, summary["uniform"]["false_successes"])
        red, green, blue = map(int, re.findall(r"\d+", mismatches.first.evaluate("e => getComputedStyle(e).color")))
        assert red > 3 * max(green, blue)

        page.get_by_label("Only runs with a false success").check()
        assert rows.filter(visible=True).count() == rows.filter(has_text="False success").count() < RUNS
