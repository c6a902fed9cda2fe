"""The sentences that the terminal and the page share. Each is made from what was measured."""

from rollback_ledger.demo.plan import Stage
from rollback_ledger.demo.results import Arm, Results

BASELINE_CAVEAT = (
    "The outside systems are simulators, and the uniform rate follows from their parameters (docs/demo.md). "
    "It says nothing about any real vendor."
)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}{'es' if noun.endswith('s') else 's'}"


def conclusions(results: Results) -> list[str]:
    uniform, tagged = results.tally(Arm.UNIFORM), results.tally(Arm.TAGGED)
    return [
        f"The uniform undo reported {counted(uniform.false_successes, 'step')} of {uniform.attempts} as reversed "
        f"while the effect stood. At the end, {uniform.false_at_end} of those still stood, and nobody had been told.",
        f"The ledger had {counted(tagged.false_successes, 'false success')}. It confirmed "
        f"{counted(tagged.reversed, 'reversal')} and opened {counted(tagged.needs_human, 'case')}; "
        f"{tagged.missed_reversals} of the cases were for a reversal that had worked in time.",
        f"Deferring the shipment saved {counted(results.cases_saved, 'case')}.",
    ]


def mistag_account(results: Results, arm: Arm) -> list[str]:
    shipments, review = results.tally(arm, Stage.SHIPMENT), results.reviews[arm]
    said = review.drill.splitlines()[-1].partition(": ")[2]
    lines = [
        f"Of {counted(shipments.attempts, 'shipment')}, {shipments.reversed} were reported as reversed, "
        f"{shipments.false_successes} of them falsely. {counted(shipments.needs_human, 'case')} opened"
        + (", each only after waiting for a confirmation." if shipments.needs_human else "."),
        *([f"The audit suspects the tag: {finding}" for finding in review.audit] or ["The audit finds nothing."]),
        "The drill passes." if review.drill_passed else f"The drill fails: {said}",
    ]
    if shipments.false_successes and review.drill_passed and not review.audit:
        lines.append("Both tools see the world through the probe. Only a review of what it reads can catch this tag.")
    return lines
