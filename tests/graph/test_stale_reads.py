"""Graph's reads lag behind its writes. A lag of an hour stands for "not within this test"."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from rollback_ledger import Ledger
from rollback_ledger.connectors.graph import GraphRefused
from rollback_ledger.demo.simulators.replicas import Lag
from tests.graph.support import included, verdicts
from tests.support.helpdesk import failing, outcome

HOUR = 3600


def test_a_reversal_is_confirmed_only_once_it_is_in_force(connect, sqlite_url, tenant, group):
    catalog, graph = connect(settle=1, watch_for=0)
    device = tenant.add("device", lag=Lag(delay=0.4, replica_lag=0.4, dropped_reversals=1))
    with Ledger(catalog, sqlite_url) as ledger:
        with failing(ledger) as run:
            graph.add_group_member(group, device)
        assert outcome(ledger, run) == ["reversed"]
        verdict = ledger.report(run.id).steps[0].evidence[-1]
    assert tenant.find(device).groups.truth(verdict.time.timestamp()) == [set()]


def test_replicas_that_keep_flipping_never_confirm(ledger, graph, tenant, group):
    device = tenant.add("device", lag=Lag(replica_lag=HOUR, dropped_reversals=100))
    with failing(ledger) as run:
        graph.add_group_member(group, device)
    assert verdicts(ledger, run) == ["needs_human/unconfirmed"]
    assert {e.outcome for e in ledger.report(run.id).steps[0].evidence if e.kind == "read"} == {"applied", "reversed"}


def test_a_membership_that_reads_did_not_show_yet_is_not_removed(ledger, graph, tenant, group):
    device = tenant.add("device", lag=Lag(delay=HOUR))
    tenant.find(device).groups.write(frozenset([group]))
    with pytest.raises(GraphRefused, match="400"), ledger.run() as run:
        graph.add_group_member(group, device)
    assert verdicts(ledger, run) == ["not_applied"]
    assert tenant.find(device).groups.latest == {group}


def test_a_member_that_someone_added_just_before_us_is_not_removed(ledger, graph, tenant, group, device, fail):
    fail("POST", device, 400, carried_out=True)  # As if their write had landed between our read and ours.
    with failing(ledger) as run:
        assert graph.add_group_member(group, device) == {"changed": False}
    assert verdicts(ledger, run) == ["needs_human/conflict"]
    assert tenant.find(device).groups.latest == {group}


def test_replicas_that_disagree_beforehand_leave_the_rollback_to_a_person(ledger, graph, tenant):
    user = tenant.add("user", lag=Lag(replica_lag=HOUR))
    tenant.find(user).enabled.write(False)
    with failing(ledger) as run:
        graph.disable_user(user)
    assert verdicts(ledger, run) == ["needs_human/unconfirmed"]
    assert tenant.find(user).enabled.latest is False


def test_a_read_that_misses_our_own_last_write_does_not_skip_the_action(ledger, graph, tenant):
    user = tenant.add("user", enabled=False, lag=Lag(delay=HOUR))
    with ledger.run():
        graph.enable_user(user)
    with failing(ledger) as run:
        graph.disable_user(user)
    assert tenant.find(user).enabled.latest is False
    assert verdicts(ledger, run) == ["needs_human/unconfirmed"]


def test_runs_that_assign_one_policy_at_once_keep_each_others_groups(connect, sqlite_url, tenant):
    catalog, graph = connect()
    policy, groups = tenant.add_policy(lag=Lag(delay=HOUR)), [tenant.add("group") for _ in range(6)]

    def assign(group):
        with ledger.run():
            graph.assign_compliance_policy(policy, group)

    with Ledger(catalog, sqlite_url) as ledger, ThreadPoolExecutor(6) as pool:
        list(pool.map(assign, groups))
    assert sorted(target["groupId"] for target in tenant.policy(policy).latest) == sorted(groups)


def test_a_policy_is_not_rewritten_while_someone_elses_edit_is_spreading(ledger, graph, tenant, group):
    policy, theirs = tenant.add_policy(lag=Lag(replica_lag=HOUR)), included(tenant.add("group"))
    tenant.policy(policy).write([theirs])
    with pytest.raises(GraphRefused, match="replicas disagree"), ledger.run():
        graph.assign_compliance_policy(policy, group)
    assert tenant.policy(policy).latest == [theirs]


def test_a_membership_that_comes_back_is_retracted(ledger, graph, tenant, group, device):
    with failing(ledger) as run:
        graph.add_group_member(group, device)
    assert verdicts(ledger, run) == ["reversed"]
    tenant.find(device).groups.write(frozenset([group]))
    ledger.advance(HOUR)
    assert verdicts(ledger, run) == ["needs_human/drifted"]
