"""Which of a thread's checkpoints an invocation builds on, when time travel has given the thread branches."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

HAS_BRANCHES = "rollback_ledger_has_branches"
"""In the metadata of checkpoints. It spares threads that never went back a read of their whole history."""
RECORDED_AS = "rollback_ledger_recorded_as"
"""In the metadata of checkpoints: the app and the graph under which the ledger has their steps."""


class _Link(NamedTuple):
    id: str
    parent: str | None
    source: str | None
    recorded_as: object

    @classmethod
    def of(cls, saved: CheckpointTuple) -> "_Link":
        parent = saved.parent_config["configurable"].get("checkpoint_id") if saved.parent_config else None
        return cls(saved.checkpoint["id"], parent, saved.metadata.get("source"), saved.metadata.get(RECORDED_AS))


class History:
    def __init__(self, start: CheckpointTuple, links: Iterable[_Link]) -> None:
        self.start = start.checkpoint["id"]
        self.time = datetime.fromisoformat(start.checkpoint["ts"])
        by_id = {link.id: link for link in links}
        lineage = list(_lineage(self.start, by_id))
        self._by_id = by_id
        self._ids = sorted(by_id)
        self._lineage = {link.id for link in lineage}
        self.has_branches = len(lineage) < len(by_id)
        self.last_input = next((link.id for link in lineage if link.source == "input"), "")

    def shows(self, checkpoint: str) -> bool:
        """Whether it has what was done from that checkpoint, which went into the next one to be saved."""
        following = min(bisect_right(self._ids, checkpoint), len(self._ids) - 1)
        return self._ids[following] in self._lineage

    def has_later_strangers(self, recorded_as: str) -> bool:
        """Whether nodes have run since its start whose steps, if they made any, cannot be found."""
        later = (link for link in self._by_id.values() if link.id > self.start and link.source == "loop")
        return any(link.recorded_as != recorded_as for link in later)


def history_from(saver: BaseCheckpointSaver[str], start: RunnableConfig) -> History | None:
    """`None` if there is no such checkpoint, or the latest is meant and the thread has never gone back."""
    saved = saver.get_tuple(start)
    if saved is None or not _may_have_branches(saved, start):
        return None
    return History(saved, map(_Link.of, saver.list(_whole_thread(start))))


async def history_from_async(saver: BaseCheckpointSaver[str], start: RunnableConfig) -> History | None:
    saved = await saver.aget_tuple(start)
    if saved is None or not _may_have_branches(saved, start):
        return None
    return History(saved, [_Link.of(one) async for one in saver.alist(_whole_thread(start))])


def _may_have_branches(saved: CheckpointTuple, start: RunnableConfig) -> bool:
    was_edited = saved.metadata.get("source") in ("update", "fork")
    return was_edited or HAS_BRANCHES in saved.metadata or "checkpoint_id" in start["configurable"]


def _whole_thread(start: RunnableConfig) -> RunnableConfig:
    return {"configurable": {"thread_id": start["configurable"]["thread_id"], "checkpoint_ns": ""}}


def _lineage(start: str, by_id: dict[str, _Link]) -> Iterator[_Link]:
    link = by_id.get(start)
    while link is not None:
        yield link
        link = by_id.get(link.parent or "")
