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
    uniform, tagged = results.score(Arm.UNIFORM), results.score(Arm.TAGGED)
    return [
        f"The uniform undo reported {counted(uniform.false_successes, 'step')} of {uniform.attempts} as reversed "
        f"while the effect stood. At the end, {uniform.false_at_end} of those still stood, and nobody had been told.",
        f"The ledger had {counted(tagged.false_successes, 'false success')}. It confirmed "
        f"{counted(tagged.reversed, 'reversal')} and opened {counted(tagged.needs_human, 'case')}; "
        f"{tagged.missed_reversals} of the cases were for a reversal that had worked in time.",
        f"Deferring the shipment saved {counted(results.cases_saved, 'case')}.",
    ]


def mistag_account(results: Results, arm: Arm) -> list[str]:
    shipments, review = results.score(arm, Stage.SHIPMENT), results.reviews[arm]
    lines = [
        f"Shipments: {shipments.attempts}. Reported as reversed: {shipments.reversed}, "
        f"{shipments.false_successes} of them falsely. Cases: {shipments.needs_human}"
        + (", each opened only after waiting in vain for a confirmation." if shipments.needs_human else ".")
    ]
    for tool, objections in review._asdict().items():
        lines += [f"The {tool} objects: {objection}" for objection in objections] or [f"The {tool} finds nothing."]
    if shipments.false_successes and not (review.audit or review.drill):
        lines.append("The audit and the drill see the world only through the probe, so they believe it.")
    return lines
