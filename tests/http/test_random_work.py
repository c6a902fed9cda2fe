"""Seeded random work on simulated servers with random habits and faults, judged by the server's own records."""

import random
from contextlib import suppress
from itertools import count

import httpx
import pytest

from rollback_ledger.connectors.http import HttpError
from tests.http.support import ADA, lose_the_answer

VALUES = [None, 0, 1, True, "", "a", "A", [1], [], {}, {"x": 1}, {"y": None}, {"x": {"z": 2}}]
FIELDS = ["name", "plan", "note", "address"]


def fields(rng):
    return {name: rng.choice(VALUES) for name in rng.sample(FIELDS, rng.randint(1, 3))}


def faults(api, rng):
    def intercept(request):
        chance = rng.random()
        if chance < 0.02:
            return httpx.Response(rng.choice([401, 403, 302]))
        if chance < 0.1 and request.method != "GET":
            api.serve(request)
            lose_the_answer()
        if chance < 0.15 and request.method != "GET":
            return httpx.Response(rng.choice([202, 204, 500]))
        return None

    return intercept


def truth(api):
    """As text, in which `True` is not `1`."""
    return {path: repr(_ordered(record)) for path, record in api.records.items()}


def _ordered(value):
    return sorted((key, _ordered(item)) for key, item in value.items() if key != "at") if type(value) is dict else value


@pytest.mark.parametrize("seed", range(60))
def test_rolled_back_is_true_and_others_work_stays(scene, seed):
    rng, stamps = random.Random(seed), count()
    habits = {
        "etags": rng.choice(["strong", "weak", "useless", "weakened", None]),
        "lag": rng.choice([0, 3]),
        "flips": rng.random() < 0.5,
        "merges": rng.random() < 0.5,
        "answers_with_record": rng.random() < 0.5,
        "takes_posted_ids": rng.random() < 0.5,
        "tidy": lambda record: record | {"at": next(stamps)},
    }
    s = scene(
        habits,
        ignore=["at"],
        confirm_within=60,
        update_by=rng.choice(["PATCH", "PUT"]),
        undo_update_by=rng.choice([None, "PUT"]),
        undo_delete_by=rng.choice(["PUT", "POST"]),
    )
    s.api.seed("/customers/7", **ADA | fields(rng))
    before, ids = truth(s.api), [7]
    s.api.intercept = faults(s.api, rng) if rng.random() < 0.5 else None

    def work():
        for verb in rng.choices(["create", "update", "delete"], [1, 3, 1], k=rng.randint(1, 4)):
            with suppress(HttpError):
                if verb == "create":
                    ids.append(s.customers.create(fields(rng))["id"] or 7)
                elif verb == "update":
                    s.customers.update(chosen := rng.choice(ids), {"id": int(chosen)} | fields(rng))
                else:
                    s.customers.delete(rng.choice(ids))

    s.do(work)
    if rng.random() < 0.3:
        s.ledger.advance(10)
        s.api.edit(path := f"/customers/{rng.choice(ids)}", theirs=True)
        s.ledger.advance(10)
        theirs = truth(s.api)[path]
        s.roll_back()
        assert truth(s.api)[path] == theirs
    else:
        assert s.roll_back().status != "rolled_back" or truth(s.api) == before
