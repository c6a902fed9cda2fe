"""The state of the simulated Entra ID and Intune tenant."""

import uuid
from dataclasses import dataclass, field
from typing import Any

from rollback_ledger.demo.simulators.faults import Rejected
from rollback_ledger.demo.simulators.replicas import Lag, Replicated

CLIENT_ID = "helpdesk"
CLIENT_SECRET = "simulated"

Targets = list[dict[str, Any]]
Licenses = dict[str, list[str]]
"""Each product's disabled plans."""


@dataclass
class DirectoryObject:
    kind: str
    """user, device, group or servicePrincipal. The fields after `groups` matter for one kind only."""
    groups: Replicated[frozenset[str]]
    enabled: Replicated[bool]
    licenses: Replicated[Licenses]
    inherited_licenses: dict[str, str] = field(default_factory=dict)
    """The group that each product comes from."""
    name: str | None = None
    usage_location: str | None = "GB"
    dynamic: bool = False


@dataclass
class Tenant:
    objects: dict[str, DirectoryObject] = field(default_factory=dict)
    policies: dict[str, Replicated[Targets]] = field(default_factory=dict)
    mail: list[dict[str, Any]] = field(default_factory=list)
    wiped: list[str] = field(default_factory=list)
    tokens: dict[str, float] = field(default_factory=dict)
    """When each expires."""
    token_seconds: int = 3600
    page_size: int = 100
    next_link_host: str | None = None

    def add(self, kind: str, object_id: str | None = None, lag: Lag | None = None, **details: Any) -> str:
        object_id = object_id or str(uuid.uuid4())
        self.objects[object_id] = DirectoryObject(
            kind,
            groups=Replicated(frozenset(details.pop("groups", ())), lag),
            enabled=Replicated(details.pop("enabled", True), lag),
            licenses=Replicated(details.pop("licenses", {}), lag),
            **details,
        )
        return object_id

    def add_policy(self, targets: Targets | None = None, lag: Lag | None = None) -> str:
        policy_id = str(uuid.uuid4())
        self.policies[policy_id] = Replicated(targets or [], lag)
        return policy_id

    def find(self, object_id: str, kind: str | None = None) -> DirectoryObject:
        found = self.objects.get(object_id)
        if found is None or kind not in (None, found.kind):
            raise not_found(object_id)
        return found

    def user_id(self, id_or_name: str) -> str:
        named = (key for key, user in self.objects.items() if user.name and user.name.lower() == id_or_name.lower())
        user_id = next(named, id_or_name)
        self.find(user_id, "user")
        return user_id

    def policy(self, policy_id: str) -> Replicated[Targets]:
        if policy_id not in self.policies:
            raise not_found(policy_id)
        return self.policies[policy_id]


def not_found(what: str) -> Rejected:
    return Rejected(404, "Request_ResourceNotFound", f"There is no {what}.")


def bad_request(why: str) -> Rejected:
    return Rejected(400, "Request_BadRequest", why)
