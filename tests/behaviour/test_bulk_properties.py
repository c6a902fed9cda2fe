"""Runs and children that are interleaved at random over a few resources, and then rolled back in bulk."""

import random
from contextvars import Context
from itertools import count

import pytest

from rollback_ledger import Ledger
from rollback_schemas.bulk import Outlook
from tests.support.releases import BAD, GOOD, Quotas, preview, request, settled


def interleave(ledger, app, rng, *, with_children):
    """Returns each write in order, with its step's id."""
    runs, writes, steps = [], [], {}
    for quota in range(1, 40):
        if not runs or rng.random() < 0.3:
            context, run_id = Context(), f"run-{quota}"
            parent = rng.choice(runs) if runs and with_children and rng.random() < 0.4 else None
            labels = None if parent else GOOD if runs and rng.random() < 0.15 else BAD
            run = ledger.run(run_id, labels=labels, parent=parent and parent[0].run(lambda p=parent: p[1].handle))
            runs.append((context, context.run(run.__enter__)))
            steps[run_id] = count(1)
        context, run = rng.choice(runs[-3:])
        team = rng.choice(["red", "green", "blue", "black", "white"])
        context.run(app.set_quota, team, quota)
        writes.append((f"{run.id}:{next(steps[run.id])}", team, quota))
    for context, run in reversed(runs):
        context.run(run.__exit__, None, None, None)
    return writes


@pytest.mark.parametrize("with_children", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_it_ends_as_previewed_and_just_what_is_called_reversed_is_gone(sqlite_url, seed, with_children):
    app, rng = Quotas(), random.Random(seed)
    with Ledger(app.catalog, sqlite_url) as ledger:
        writes = interleave(ledger, app, rng, with_children=with_children)
        previewed = preview(ledger)
        settled(ledger, request(ledger, rng.sample(previewed.run_ids, len(previewed.run_ids))))
        statuses = {step.id: step.status for run in ledger.runs() for step in ledger.report(run.run_id).steps}
    standing = {team: quota for step_id, team, quota in writes if statuses[step_id] != "reversed"}
    assert {team: quota for team, quota in app.values.items() if quota} == standing
    ended = Outlook(undo=[*statuses.values()].count("reversed"), conflict=[*statuses.values()].count("needs_human"))
    if with_children:  # Whether a child's turn comes in time cannot always be known.
        assert ended.conflict >= previewed.steps.conflict
        assert ended.undo + ended.conflict == previewed.steps.undo + previewed.steps.conflict
    else:
        assert ended == previewed.steps
