"""What this process knows of a tenant besides what Graph says, since Graph's reads lag behind its writes."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from rollback_ledger.connectors.graph.errors import GraphError
from rollback_ledger.connectors.graph.fields import field
from rollback_ledger.connectors.graph.transport import Transport
from rollback_producers.forks import in_each_process

T = TypeVar("T")

_AGREEING_READS = 3
_COLLECTIONS = {
    "#microsoft.graph.user": "users",
    "#microsoft.graph.device": "devices",
    "#microsoft.graph.group": "groups",
    "#microsoft.graph.servicePrincipal": "servicePrincipals",
    "#microsoft.graph.orgContact": "contacts",
}


def steadily(read: Callable[[], T]) -> T:
    """One answer from several reads, each of which may reach another replica."""
    answer = read()
    if any(read() != answer for _ in range(_AGREEING_READS - 1)):
        raise GraphError("Graph's replicas disagree, so a change is still spreading. Try again shortly.")
    return answer


class Group(NamedTuple):
    """What is fixed when a group is made."""

    is_hidden: bool
    is_role_assignable: bool


class Tenant:
    def __init__(self, http: Transport, settle: float) -> None:
        self.http = http
        self.collection_of = lru_cache(maxsize=10_000)(self._collection_of)
        self.group = lru_cache(maxsize=10_000)(self._group)
        self._settle = settle
        self._writes: dict[str, tuple[float, Any]] = {}
        in_each_process(self, Tenant._hold_nothing)

    def _hold_nothing(self) -> None:
        self._mutex = threading.Lock()
        self._locks: dict[str, threading.Lock] = {}

    def lock(self, name: str) -> threading.Lock:
        with self._mutex:
            return self._locks.setdefault(name, threading.Lock())

    def recent_writes(self) -> dict[str, Any]:
        """By resource, the states that this process wrote so lately that a read may not show them."""
        with self._mutex:
            self._forget_old_writes()
            return {resource: state for resource, (_, state) in self._writes.items()}

    @contextmanager
    def writing(self, resource: str, state: Any) -> Iterator[None]:
        try:
            yield
        except GraphError as error:
            if error.in_doubt:
                self.remember(resource, state)
            raise
        self.remember(resource, state)

    def remember(self, resource: str, state: Any) -> None:
        with self._mutex:
            self._forget_old_writes()
            self._writes[resource] = (monotonic(), state)

    def _forget_old_writes(self) -> None:
        oldest = monotonic() - self._settle
        self._writes = {resource: write for resource, write in self._writes.items() if write[0] > oldest}

    def _collection_of(self, object_id: str) -> str:
        kind = str(self.http.get(f"/directoryObjects/{object_id}").get("@odata.type"))
        if kind not in _COLLECTIONS:
            raise GraphError(f"{object_id} is a {kind}, which cannot be a member of a group.")
        return _COLLECTIONS[kind]

    def _group(self, group_id: str) -> Group:
        group = self.http.get(f"/groups/{group_id}?$select=securityEnabled,visibility,isAssignableToRole")
        # The other two can be null in their own right. This one is null only if the app may not read the group.
        field(group, "securityEnabled", bool)
        # Microsoft spells it both HiddenMembership and Hiddenmembership.
        is_hidden = str(group.get("visibility")).lower() == "hiddenmembership"
        return Group(is_hidden, is_role_assignable=group.get("isAssignableToRole") is True)
