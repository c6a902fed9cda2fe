"""Runs many simulations on every core, or replays one seed and prints all that happened in it."""

import argparse
import os
import sys
from collections import Counter
from itertools import count, islice
from multiprocessing import Pool

from msgspec import to_builtins

from rollback_schemas.packing import unpack
from tests.simulation.simulation import simulate, simulation_of

_SEEDS_PER_ROUND = 200


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000, help="stop after this many agent runs")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--seed", type=int, help="replay this seed alone")
    options = parser.parse_args()
    sys.exit(explore(options) if options.seed is None else replay(options.seed))


def explore(options):
    seeds, tally, runs, tried, failed = count(options.first_seed), Counter(), 0, 0, 0
    with Pool(options.jobs) as pool:
        while runs < options.runs:
            for result in pool.imap(simulate, islice(seeds, _SEEDS_PER_ROUND), chunksize=5):
                tally, runs, tried = tally + result.tally, runs + result.runs, tried + 1
                if result.violations:
                    failed += 1
                    print(result.complaint(), flush=True)
            print(f"{runs:,} runs in {tried:,} seeds; {failed} seeds failed", flush=True)
    for name, times in sorted(tally.items()):
        print(f"{times:>10,}  {name}")
    return failed > 0


def replay(seed):
    simulation = simulation_of(seed)
    try:
        result = simulation.run()
    finally:
        for time, line in sorted(_story(simulation), key=lambda entry: entry[0]):
            print(f"{time:.3f}  {line}")
    print(result.complaint() if result.violations else f"Seed {seed} passed.")
    return bool(result.violations)


_NOT_SHOWN = ("terms", "owner", "idempotency_key")


def _story(simulation):
    truth, queries = simulation.world.truth, simulation.log.queries
    changes = {change.position: change for row in queries.runs(limit=-1) for change in queries.timeline(row.run_id)}
    for position, run_id, _, body in queries.events():
        event = unpack(run_id, body)
        data = {name: value for name, value in to_builtins(event.data).items() if name not in _NOT_SHOWN}
        refusal = changes[position].after.refusal if position in changes else None
        yield (
            simulation.log.written_at[position],
            f"{run_id} {event.type} {data}" + (f" REFUSED: {refusal}" if refusal else ""),
        )
    for call in truth.calls:
        yield call.time, f"* {call.step} {call.by} called by {call.caller}"
    for read in truth.reads:
        yield read.time, f"* {read.step} read as of {read.as_of:.3f} by {read.caller}"
    for write in truth.writes:
        yield write.time, f"* {write.step or ''} {write.by} WROTE {write.resource} = {write.value}"
    for part in [*truth.parts, *truth.reports]:
        what = f"attempts {part.attempts}" + (f" from {part.savepoint.earliest:.3f}" if part.savepoint else "")
        if part in truth.parts:
            yield part.asked_at, f"* {part.run} ASKED to undo {what}"
        if part.told is not None:
            yield part.told_at, f"* {part.run} TOLD {part.told}, of what was asked at {part.asked_at:.3f}"
    for child, place in truth.children.items():
        yield place.earliest, f"* {place.run} gave a handle for {child} in attempts {place.attempts}"
    for time, kind in simulation.faults.timeline:
        yield time, f"! {kind}"


if __name__ == "__main__":
    main()
