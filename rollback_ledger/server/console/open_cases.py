"""The open cases of a run and its descendants, which its page shows before anything else."""

from typing import NamedTuple

from rollback_processors.families import Tree
from rollback_processors.storage.conditions import Apps
from rollback_schemas.limits import step_id
from rollback_schemas.vocabulary import RunStatus


class OpenCase(NamedTuple):
    due_at: float
    run_id: str
    number: int

    @property
    def id(self) -> str:
        return step_id(self.run_id, self.number)


def open_cases(tree: Tree, apps: Apps) -> list[OpenCase]:
    """Most urgent first, as in the queue."""
    return sorted(
        OpenCase(case.due_at, each.run.id, number)
        for each in tree.shown_to(apps)
        for number in each.run.sets.open_cases
        if (case := each.run.steps[number].case) is not None
    )


def hidden_children_in_need(tree: Tree, apps: Apps) -> list[str]:
    """The ids of other apps' children that need a person. The reader may know that, but not their cases."""
    return [
        child.run.id
        for each in tree.shown_to(apps)
        for child in each.children.values()
        if not child.is_shown_to(apps) and child.run.status is RunStatus.NEEDS_HUMAN
    ]
