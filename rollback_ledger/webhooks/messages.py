"""What a notification says about one change, or about many. It has no arguments or results: the link leads to those."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from rollback_ledger.subscriptions import Delivery
from rollback_ledger.webhooks.inert_text import inert, shortened

_LONGEST_NAME = 60
_LONGEST_TEXT = 400
_MOST_GROUPS = 8
_MOST_NEXT_STEPS = 3


class Message(NamedTuple):
    title: str
    lines: list[str]
    """The most useful first, since a service may have no room for the last."""
    case_id: str | None
    """What to link to. `None` is the queue."""
    needs_a_person: bool


def message_about(deliveries: Sequence[Delivery]) -> Message:
    changes = list({delivery.id: delivery for delivery in deliveries}.values())  # A feed may deliver one again.
    return _about_one(changes[-1]) if len({each.case.id for each in changes}) == 1 else _digest(changes)


def _about_one(delivery: Delivery) -> Message:
    case = delivery.case
    title = f"Case {delivery.change}: {_name(case.action)} in {_name(case.app)}"
    if delivery.change == "closed":
        by = f" by {_name(case.closed_by)}" if case.closed_by else ""
        lines = [f"{_text(case.id)}: {_words(case.outcome)}{by}", *([_text(case.note)] if case.note else [])]
    else:
        lines = [
            f"{_text(case.id)} ({_words(case.reason)}): {_text(case.detail)}",
            *(f"Next: {_text(step)}" for step in case.next_steps[:_MOST_NEXT_STEPS]),
            f"Why it was rolled back: {_text(case.failure)}",
            f"Due {case.due_at:%Y-%m-%d %H:%M %Z}"
            + (f", claimed by {_name(case.claimed_by)}" if case.claimed_by else ""),
        ]
    return Message(title, lines, case.id, delivery.change != "closed")


def _digest(changes: Sequence[Delivery]) -> Message:
    distinct = {(each.change, each.case.id): each.case for each in changes}
    totals = Counter(change for change, _ in distinct)
    (first, count), *others = totals.most_common()
    title = ", ".join(
        [f"{count:,} {'case' if count == 1 else 'cases'} {first}", *(f"{n:,} {kind}" for kind, n in others)]
    )
    groups = Counter(
        (change, case.action, case.app, case.outcome if change == "closed" else case.reason)
        for (change, _), case in distinct.items()
    ).most_common()
    lines = [
        f"{count:,} {change}: {_name(action)} in {_name(app)} ({_words(why)})"
        for (change, action, app, why), count in groups[:_MOST_GROUPS]
    ]
    if rest := sum(count for _, count in groups[_MOST_GROUPS:]):
        lines.append(f"{rest:,} more")
    return Message(title, lines, None, set(totals) != {"closed"})


def _name(text: str) -> str:
    return shortened(inert(text), _LONGEST_NAME)


def _text(text: str) -> str:
    return shortened(inert(text), _LONGEST_TEXT)


def _words(term: str | None) -> str:
    return _name(str(term).replace("_", " "))
