"""The things in a tenant that the reversible actions set, and how each is read and written.

A setting's state is plain JSON, because it is the step's snapshot. A read returns a state or raises: an answer that
is refused, partial or oddly shaped never means "absent".
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from rollback_ledger.connectors.graph.errors import GraphError
from rollback_ledger.connectors.graph.ids import guid
from rollback_ledger.connectors.graph.tenant import Tenant, steadily

MEMBER, NOT_MEMBER = "member", "not_member"
ENABLED, DISABLED = "enabled", "disabled"
INCLUDED, EXCLUDED, NOT_ASSIGNED = "included", "excluded", "not_assigned"

_TARGETS = {
    INCLUDED: "#microsoft.graph.groupAssignmentTarget",
    EXCLUDED: "#microsoft.graph.exclusionGroupAssignmentTarget",
}


class Setting(ABC):
    resource: str
    """Shared by opposite actions, so that the ledger orders their rollbacks (rule 6)."""

    def __init__(self, tenant: Tenant) -> None:
        self._tenant = tenant
        self._http = tenant.http

    @abstractmethod
    def read(self) -> Any: ...

    def read_before_acting(self) -> Any:
        """An undo goes back to this state, so a stale one is worse than none."""
        state = steadily(self.read)
        if self._tenant.recent_writes().get(self.resource, state) != state:
            raise GraphError("Graph does not show this app's last change to it yet.")
        return state

    def write(self, state: Any) -> bool:
        """False if Graph turned the write down because it was already so."""
        try:
            self._write(state)
        except GraphError as error:
            # These statuses mean other things too, and Graph's messages are not stable enough to tell by.
            if error.status in (400, 404) and self.read() == state:
                return False
            raise
        return True

    @abstractmethod
    def _write(self, state: Any) -> None: ...


class Membership(Setting):
    """Whether an object is a direct member of a group."""

    def __init__(self, tenant: Tenant, group: str, member: str) -> None:
        super().__init__(tenant)
        self._group, self._member = guid(group, "group"), guid(member, "member")
        self.resource = f"graph/groups/{self._group}/members/{self._member}"

    def read(self) -> str:
        # From the member's side: a group's own list leaves out service principals, and can be very long.
        path = f"/{self._tenant.collection_of(self._member)}/{self._member}/memberOf?$select=id"
        groups = [_field(group, "id", str).lower() for group in self._http.items(path)]
        return MEMBER if self._group in groups else NOT_MEMBER

    def _write(self, state: str) -> None:
        members = f"/groups/{self._group}/members"
        with self._tenant.writing(self.resource, state):
            if state == MEMBER:
                reference = {"@odata.id": f"{self._http.base_url}/directoryObjects/{self._member}"}
                self._http.write("POST", f"{members}/$ref", reference)
            else:
                self._http.write("DELETE", f"{members}/{self._member}/$ref")


class Account(Setting):
    """Whether a user may sign in."""

    def __init__(self, tenant: Tenant, user: str) -> None:
        super().__init__(tenant)
        self._path = f"/users/{guid(user, 'user')}"
        self.resource = f"graph{self._path}/accountEnabled"

    def read(self) -> str:
        user = self._http.get(f"{self._path}?$select=accountEnabled")
        return ENABLED if _field(user, "accountEnabled", bool) else DISABLED

    def _write(self, state: str) -> None:
        with self._tenant.writing(self.resource, state):
            self._http.write("PATCH", self._path, {"accountEnabled": state == ENABLED})


class License(Setting):
    """A user's direct assignment of one product. One that is inherited from a group is no part of it."""

    def __init__(self, tenant: Tenant, user: str, sku: str) -> None:
        super().__init__(tenant)
        self._path, self._sku = f"/users/{guid(user, 'user')}", guid(sku, "sku")
        self.resource = f"graph{self._path}/licenses/{self._sku}"

    @staticmethod
    def state(assigned: bool, disabled_plans: Iterable[str] = ()) -> dict[str, Any]:
        plans = [disabled_plans] if isinstance(disabled_plans, str) else disabled_plans
        return {"assigned": assigned, "disabled_plans": sorted({guid(plan, "disabled plan") for plan in plans})}

    def read(self) -> dict[str, Any]:
        user = self._http.get(f"{self._path}?$select=licenseAssignmentStates")
        for held in _field(user, "licenseAssignmentStates", list):
            if _field(held, "skuId", str).lower() == self._sku and not held.get("assignedByGroup"):
                return self.state(True, held.get("disabledPlans") or ())
        return self.state(False)

    def _write(self, state: dict[str, Any]) -> None:
        added = [{"skuId": self._sku, "disabledPlans": state["disabled_plans"]}] if state["assigned"] else []
        body = {"addLicenses": added, "removeLicenses": [] if added else [self._sku]}
        with self._tenant.writing(self.resource, state):
            self._http.write("POST", f"{self._path}/assignLicense", body)


class PolicyAssignment(Setting):
    """How one compliance policy targets one group."""

    def __init__(self, tenant: Tenant, policy: str, group: str) -> None:
        super().__init__(tenant)
        self._path = f"/deviceManagement/deviceCompliancePolicies/{guid(policy, 'policy')}"
        self._group = guid(group, "group")
        self._resource_prefix = f"graph{self._path}/groups/"
        self.resource = self._resource_prefix + self._group

    def read(self) -> str:
        return _state_of(self._group, self._targets())

    def _write(self, state: str) -> None:
        """`assign` replaces the whole set, so everyone else's assignments are sent back with ours."""
        with self._tenant.lock(self._path):
            ours = self._tenant.recent_writes()
            targets = steadily(lambda: self._targets_after(ours))
            if _state_of(self._group, targets) == EXCLUDED:
                raise GraphError(f"The group {self._group} is excluded from this policy. Lift the exclusion first.")
            assignments = [{"target": target} for target in _with(targets, self._group, state)]
            with self._tenant.writing(self.resource, state):
                self._http.write("POST", f"{self._path}/assign", {"assignments": assignments})

    def _targets(self) -> list[dict[str, Any]]:
        return [_field(assignment, "target", dict) for assignment in self._http.items(f"{self._path}/assignments")]

    def _targets_after(self, writes: dict[str, Any]) -> list[dict[str, Any]]:
        """A read may not show our own last writes yet, and sending the old set back would undo them."""
        targets = self._targets()
        for resource, state in writes.items():
            if resource.startswith(self._resource_prefix):
                targets = _with(targets, resource.removeprefix(self._resource_prefix), state)
        return sorted(targets, key=lambda target: sorted(map(repr, target.items())))


def _is(target: dict[str, Any], group: str, state: str) -> bool:
    return target.get("@odata.type") == _TARGETS[state] and str(target.get("groupId")).lower() == group


def _state_of(group: str, targets: list[dict[str, Any]]) -> str:
    found = (state for state in (EXCLUDED, INCLUDED) if any(_is(target, group, state) for target in targets))
    return next(found, NOT_ASSIGNED)


def _with(targets: list[dict[str, Any]], group: str, state: str) -> list[dict[str, Any]]:
    """The set with the group included or not. Exclusions are never ours, so they always stay."""
    others = [target for target in targets if not _is(target, group, INCLUDED)]
    if state != INCLUDED:
        return others
    return targets if others != targets else [*targets, {"@odata.type": _TARGETS[INCLUDED], "groupId": group}]


def _field(record: object, name: str, kind: type) -> Any:
    value = record.get(name) if isinstance(record, dict) else None
    if not isinstance(value, kind):
        raise GraphError(f"Graph's answer lacks `{name}`. Check that the app has the permission to read it.")
    return value
