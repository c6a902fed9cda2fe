import json
from dataclasses import replace

import pytest

from rollback_ledger import EXTERNAL, Catalog, Ledger, Seen
from rollback_ledger.casework import Casework
from rollback_ledger.reaching.client import Client
from rollback_ledger.testing import MemoryLedger
from rollback_processors.audit import audit
from rollback_producers.run import ACTION_ATTRIBUTE
from tests.support.helpdesk import Helpdesk, failing
from tests.support.tools import cli

TERMS = {"settle": 5, "confirm_within": 100, "poll_every": 5, "attempts": 1}


def fail_runs(ledger, action, names):
    for name in names:
        with failing(ledger, name):
            action(name)
        ledger.wait(name)


def audited(ledger, **options):
    return audit(ledger._runtime.log.queries, **options)


def found(ledger, **options):
    findings = audited(ledger, **options).findings
    return [(each.action, each.suspicion, each.count, each.out_of, each.example_runs) for each in findings]


def test_sound_tags_raise_no_suspicion():
    app = Helpdesk(**TERMS)
    with MemoryLedger(app.catalog) as ledger:
        fail_runs(ledger, app.provision, "abcd")
        assert audited(ledger).model_dump() == {"runs_read": 4, "findings": []}


def test_reversals_that_never_or_rarely_confirm():
    app = Helpdesk(**TERMS, reverse=lambda step: app.policies.discard("lucky"))
    with MemoryLedger(app.catalog) as ledger:
        fail_runs(ledger, app.assign_policy, "ab")
        assert found(ledger) == []
        fail_runs(ledger, app.assign_policy, "cd")
        assert found(ledger) == [("assign_policy", "never_confirmed", 4, 4, ["d", "c", "b"])]
        assert "true_side_effect" in audited(ledger).findings[0].suggestion
        fail_runs(ledger, app.assign_policy, ["lucky"])
        assert found(ledger) == [("assign_policy", "rarely_confirmed", 4, 5, ["d", "c", "b"])]


def test_a_retracted_verdict():
    app = Helpdesk(**TERMS, watch_for=20)
    with MemoryLedger(app.catalog) as ledger:
        fail_runs(ledger, app.assign_policy, "ab")
        app.policies.add("b")
        ledger.advance(20)
        assert found(ledger) == [("assign_policy", "retracted", 1, 2, ["b"])]


def drift_and_retry(ledger, app, run_id):
    app.policies.add(run_id)
    ledger.advance(20)
    Casework(Client(ledger._runtime.log), "ana").retry(f"{run_id}:1")
    ledger.wait(run_id)


def test_retractions_are_counted_in_verdicts_and_not_in_steps():
    app = Helpdesk(**TERMS, watch_for=20)
    with MemoryLedger(app.catalog) as ledger:
        fail_runs(ledger, app.assign_policy, "ab")
        drift_and_retry(ledger, app, "b")
        assert found(ledger) == [("assign_policy", "retracted", 1, 3, ["b"])]
        drift_and_retry(ledger, app, "b")
        assert audited(ledger).findings[0].summary == "2 of 4 reversed verdicts were withdrawn."


def test_a_withdrawn_verdict_is_no_confirmation():
    removed = set()

    def works_once(step):
        if step.args["device"] not in removed:
            removed.add(step.args["device"])
            app.policies.discard(step.args["device"])

    app = Helpdesk(**TERMS, watch_for=20, reverse=works_once)
    with MemoryLedger(app.catalog) as ledger:
        for name in "abc":
            fail_runs(ledger, app.assign_policy, name)
            drift_and_retry(ledger, app, name)
        assert [each[1:4] for each in found(ledger)] == [("never_confirmed", 3, 3), ("retracted", 3, 3)]


def down(step):
    raise OSError("the directory is down")


@pytest.mark.parametrize(
    "options",
    [
        {"probe": down},
        {"probe": down, "creates": True},
        {"probe": lambda step: True},
        {"probe": lambda step: Seen.REVERSED if step.in_doubt else down(step)},
        {"probe": EXTERNAL},
        {"probe": None, "reverse": None, "snapshot": down, "restore": down},
    ],
    ids=["raises", "no prior read", "not a Seen", "only after the action", "no poller", "snapshot"],
)
def test_a_probe_that_always_fails(options):
    app = Helpdesk(**TERMS, **options)
    with MemoryLedger(app.catalog) as ledger:
        fail_runs(ledger, app.assign_policy, "ab")
        assert found(ledger) == []
        fail_runs(ledger, app.assign_policy, "cdefg")
        assert found(ledger) == [("assign_policy", "effect_never_seen", 7, 7, ["g", "f", "e"])]
        assert audited(ledger).findings[0].summary.startswith("7 of 7 steps could not be read")


def test_a_probe_that_has_broken_is_found_before_any_rollback_and_forgotten_once_mended():
    app = Helpdesk(**TERMS, probe=lambda step: down(step) if step.args["device"] in "xyz" else Seen.REVERSED)
    with MemoryLedger(app.catalog) as ledger:
        with ledger.run("long"):
            for device in "abcdxyz":
                app.assign_policy(device)
        assert found(ledger) == [("assign_policy", "effect_never_seen", 3, 7, ["long"])]
        with ledger.run():
            app.assign_policy("e")
        assert found(ledger) == []


def test_a_sound_probe_is_not_blamed_for_reads_that_came_too_soon_after_another_write():
    app = Helpdesk(**TERMS, resource=lambda device: "policies")
    with MemoryLedger(app.catalog) as ledger:
        for device in "abcde":
            with ledger.run(device):
                app.assign_policy(device)
        assert ledger._runtime.log.queries.state("e").steps[1].intent.prior == "unknown"
        assert found(ledger) == []


def test_a_few_unreadable_steps_count_among_the_undos_that_were_not_confirmed():
    def probe(step):
        device = step.args["device"]
        return down(step) if device in "ab" else Seen.APPLIED if device in app.policies else Seen.REVERSED

    app = Helpdesk(**TERMS, probe=probe, reverse=lambda step: None)
    with MemoryLedger(app.catalog) as ledger:
        fail_runs(ledger, app.assign_policy, "abcd")
        assert found(ledger) == [("assign_policy", "never_confirmed", 4, 4, ["d", "c", "b"])]


def test_a_probe_that_has_never_seen_the_effect():
    app = Helpdesk(**TERMS, probe=lambda step: Seen.APPLIED if app.policies & {"seen"} else Seen.REVERSED)
    with MemoryLedger(app.catalog) as ledger:
        fail_runs(ledger, app.assign_policy, "abc")
        assert found(ledger) == [("assign_policy", "effect_never_seen", 3, 3, ["c", "b", "a"])]
        fail_runs(ledger, app.assign_policy, ["seen"])
        assert found(ledger) == []


def test_confirmations_near_their_deadline():
    app = Helpdesk(**TERMS, reverse=lambda step: None)
    with MemoryLedger(app.catalog) as ledger:
        with failing(ledger, "slow"):
            app.assign_policy("LT-1")
        ledger.advance(84)
        app.policies.clear()
        assert ledger.wait("slow").status == "rolled_back"
        assert found(ledger) == [("assign_policy", "near_deadline", 1, 1, ["slow"])]
        assert audited(ledger).findings[0].suggestion == "Raise confirm_within to 180 s."


def test_an_untagged_tool_is_listed_until_its_newest_call_has_a_tag():
    tagged = getattr(Helpdesk().ship_laptop, ACTION_ATTRIBUTE)
    catalog = Catalog("agent")
    untagged = catalog.add(replace(tagged, untagged=True))
    with MemoryLedger(catalog) as ledger:
        with ledger.run("fine"):
            untagged("1 Main St")
        assert found(ledger) == [("ship_laptop", "untagged", 1, 1, ["fine"])]
        with ledger.run() as run:
            run.perform(tagged, ("1 Main St",), {})
        assert found(ledger) == []


def test_only_the_newest_runs_and_failed_runs_are_read():
    app = Helpdesk(**TERMS, probe=lambda step: Seen.REVERSED)
    with MemoryLedger(app.catalog) as ledger:
        fail_runs(ledger, app.assign_policy, "abcde")
        for _ in range(20):
            with ledger.run():
                pass
        assert audited(ledger, runs=3).runs_read == 6
        assert found(ledger, runs=3) == [("assign_policy", "effect_never_seen", 3, 3, ["e", "d", "c"])]
        assert audited(ledger, app="another").runs_read == 0


def test_the_command_reads_a_real_ledger(url):
    app = Helpdesk(settle=0, probe=lambda step: Seen.REVERSED)
    with Ledger(app.catalog, url) as ledger:
        fail_runs(ledger, app.assign_policy, "abc")
    assert cli("catalog", "audit", "--url", url).stdout.startswith(
        "assign_policy (stateful_external, in helpdesk): effect_never_seen\n"
        "  3 of 3 steps were applied and undone, and no read ever showed the effect.\n"
        "  Example runs: c, b, a\n"
    )
    assert json.loads(cli("catalog", "audit", "--url", url, "--json").stdout)["findings"][0]["count"] == 3
