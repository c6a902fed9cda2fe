"""What a run knows of its parent and its children. Of a child's state, that is what the child last reported."""

from msgspec import Struct

from rollback_processors.core.maps import EMPTY, Map
from rollback_processors.core.run.parts import Mark
from rollback_schemas.events import ParentNotified
from rollback_schemas.handles import Handle
from rollback_schemas.records import replace
from rollback_schemas.vocabulary import RunStatus


class Child(Struct, frozen=True, gc=False):
    id: str
    app: str
    mark: Mark
    rank: int
    """Its place among the steps, in the order of a rollback."""
    attempt: int | None
    placed: bool
    rewind: int | None = None
    status: RunStatus = RunStatus.RUNNING
    failed: bool = False
    revision: int = 0
    recalled_at: float | None = None
    has_its_turn: bool = False
    given_up: bool = False

    @property
    def place(self) -> int:
        return self.mark.place

    @property
    def stands(self) -> bool:
        """A rollback of its parent would have to wait for it."""
        return not (self.given_up or (self.failed and self.status.settled))


class Nested(Struct, frozen=True, gc=False):
    """An independent run that began inside this one's block."""

    run_id: str
    place: int
    attempt: int | None


class Family(Struct, frozen=True, gc=False):
    parent: Handle | None = None
    notice: ParentNotified | None = None
    """The last one that it gave its parent."""
    held_until: float | None = None
    """Its parent has stopped it, and has newer steps to undo first."""
    children: Map[str, Child] = EMPTY
    ranked: Map[int, str] = EMPTY
    """The ids of the children, counted from 0 as they joined."""
    standing: Map[int, str] = EMPTY
    """This and the next three are sets of children, by rank."""
    rewinding: Map[int, str] = EMPTY
    troubled: Map[int, str] = EMPTY
    resolved: Map[int, str] = EMPTY
    nested: Map[int, Nested] = EMPTY

    @property
    def depth(self) -> int:
        return 0 if self.parent is None else self.parent.depth + 1

    def with_child(self, child: Child) -> "Family":
        def kept(ids: Map[int, str], belongs: bool) -> Map[int, str]:
            if belongs == (child.rank in ids):
                return ids
            return ids.set(child.rank, child.id) if belongs else ids.delete(child.rank)

        return replace(
            self,
            children=self.children.set(child.id, child),
            ranked=self.ranked if child.id in self.children else self.ranked.set(len(self.ranked), child.id),
            standing=kept(self.standing, child.stands),
            rewinding=kept(self.rewinding, child.stands and child.rewind is not None),
            troubled=kept(self.troubled, child.status is RunStatus.NEEDS_HUMAN),
            resolved=kept(self.resolved, child.status is RunStatus.RESOLVED),
        )

    def children_after(self, place: int = -1) -> list[Child]:
        """Oldest first."""
        found = []
        for index in reversed(range(len(self.ranked))):
            if (child := self.children[self.ranked[index]]).place <= place:
                break
            found.append(child)
        return found[::-1]


NO_FAMILY = Family()
