"""Bulk rollbacks in words, for the command and the console alike."""

from collections.abc import Iterator

from rollback_schemas.bulk import BulkPreview, BulkRollback
from rollback_schemas.vocabulary import RunStatus

_STATUS_WORDS = {
    RunStatus.ROLLING_BACK: "is under way",
    RunStatus.ROLLED_BACK: "has rolled back every run",
    RunStatus.NEEDS_HUMAN: "has not fully rolled back every run, and needs a person",
    RunStatus.RESOLVED: "has not fully rolled back every run; a person has closed every case",
}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def remarks(preview: BulkPreview) -> Iterator[str]:
    """What the counts of steps do not tell."""
    for count, remark in (
        (preview.running, "Still running or paused, and would be stopped, with any newer steps undone too"),
        (preview.already_failed, "Failed already, so their own rollbacks go on"),
        (preview.children, "Child runs that go with their parents, and are counted here"),
        (preview.hidden_children, "Child runs that go with their parents, and whose steps cannot be shown"),
        (preview.not_covered, "Independent runs that began inside these, do not fit, and would be left alone"),
        (preview.left_out, "Left out, since they are rolled back or resolved already"),
    ):
        if count:
            yield f"{remark}: {count:,}."


def headline(bulk: BulkRollback) -> str:
    return f"Bulk rollback {bulk.id} {_STATUS_WORDS[bulk.status]}."


def tally(bulk: BulkRollback) -> str:
    counts = (
        (bulk.rolled_back, "rolled back"),
        (bulk.needs_human, "with a person"),
        (bulk.resolved, "resolved by a person"),
        (bulk.rolling_back, "being rolled back"),
        (bulk.waiting, "not reached yet"),
    )
    return f"{counted(bulk.runs, 'run')}: {', '.join(f'{count:,} {words}' for count, words in counts if count)}."
