"""Declares the Graph actions on a catalog."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypedDict

from rollback_ledger.connectors.graph.accounts import DISABLED, ENABLED, Account
from rollback_ledger.connectors.graph.change import Change
from rollback_ledger.connectors.graph.errors import GraphError, GraphRefused, InTheWay
from rollback_ledger.connectors.graph.ids import guid, user_segment
from rollback_ledger.connectors.graph.licenses import License, licensed, unlicensed
from rollback_ledger.connectors.graph.memberships import MEMBER, NOT_MEMBER, Membership
from rollback_ledger.connectors.graph.policies import INCLUDED, PolicyAssignment
from rollback_ledger.connectors.graph.settings import Setting
from rollback_ledger.connectors.graph.sign_in import SignIn
from rollback_ledger.connectors.graph.tenant import Tenant
from rollback_ledger.connectors.graph.transport import Transport
from rollback_ledger.connectors.request_errors import refusing_unless_in_doubt, waiting_when_asked
from rollback_producers.catalog import Catalog, Function
from rollback_producers.clock import Duration, to_seconds
from rollback_producers.errors import Conflict
from rollback_producers.step import Step, current_step
from rollback_schemas.errors import InvalidInput

_HANDLER_SECONDS = 120


class Outcome(TypedDict):
    changed: bool
    """False if it was already so."""


class Graph:
    """Adds the actions to `catalog`, and holds them as attributes. Making one does no I/O.

    A verdict covers the directory and Intune's assignments. It never covers what a device has applied.

    Args:
        catalog: the app's actions.
        sign_in: an `AppSignIn`, or any function that gives tokens.
        base_url: Graph's address, which differs in a national cloud.
        allow_http: allow plain HTTP to a host other than this machine, for a simulator.
        settle: the longest that any replica takes to show a write.
        confirm_within: a reversal that is unconfirmed for this long becomes a case.
        watch_for: keep reading for this long after `reversed`.
    """

    def __init__(
        self,
        catalog: Catalog,
        sign_in: SignIn,
        *,
        base_url: str = "https://graph.microsoft.com/v1.0",
        allow_http: bool = False,
        settle: Duration = timedelta(minutes=2),
        confirm_within: Duration = timedelta(hours=1),
        watch_for: Duration = timedelta(hours=8),
    ) -> None:
        self._catalog = catalog
        self._http = http = Transport(base_url, sign_in, allow_http=allow_http)
        self._tenant = Tenant(http, to_seconds(settle, "settle", zero_allowed=True))
        self._timing = (settle, confirm_within, watch_for)

        @self._sets(Membership, MEMBER, "In Entra ID, remove {args[member]} from the group {args[group]}.")
        def add_group_member(group: str, member: str) -> Outcome:
            """Make a user, device, group or service principal a direct member of a group."""
            return self._set(Membership(self._tenant, group, member), MEMBER)

        @self._sets(Membership, NOT_MEMBER, "In Entra ID, add {args[member]} to the group {args[group]}.")
        def remove_group_member(group: str, member: str) -> Outcome:
            """End a direct membership of a group."""
            return self._set(Membership(self._tenant, group, member), NOT_MEMBER)

        @self._sets(
            PolicyAssignment,
            INCLUDED,
            "In Intune, unassign the policy {args[policy]} from the group {args[group]}.",
        )
        def assign_compliance_policy(policy: str, group: str) -> Outcome:
            """Assign an Intune compliance policy to a group, and keep its other assignments."""
            return self._set(PolicyAssignment(self._tenant, policy, group), INCLUDED)

        @self._sets(Account, ENABLED, "In Entra ID, disable the user {args[user]} and revoke their sessions.")
        def enable_user(user: str) -> Outcome:
            """Let a user sign in."""
            return self._set(Account(self._tenant, user), ENABLED)

        @self._sets(Account, DISABLED, "In Entra ID, enable the user {args[user]}.")
        def disable_user(user: str) -> Outcome:
            """Block a user from signing in."""
            return self._set(Account(self._tenant, user), DISABLED)

        @self._sets(_license, _licensed, "Put the licence {args[sku]} of the user {args[user]} back as it was.")
        def assign_license(user: str, sku: str, disabled_plans: Sequence[str] = ()) -> Outcome:
            """Assign a product licence to a user directly."""
            return self._set(License(self._tenant, user, sku), licensed(disabled_plans))

        @self._sets(_license, unlicensed(), "Assign the licence {args[sku]} to the user {args[user]} again.")
        def remove_license(user: str, sku: str) -> Outcome:
            """Remove a user's direct assignment of a product licence."""
            return self._set(License(self._tenant, user, sku), unlicensed())

        @catalog.true_side_effect(
            next_steps=[
                "Run a message trace in Exchange for “{args[subject]}” from {args[sender]}, to see who received it.",
                "Try a recall from that mailbox's Sent Items. It cannot reach other organisations.",
                "Send a correction to {args[to]}, and change any password or link that the message held.",
            ],
            redact=["body"],
            respond_within=timedelta(hours=1),
        )
        def send_mail(sender: str, to: Sequence[str], subject: str, body: str) -> None:
            """Send a plain-text mail from a user's mailbox."""
            with _as_action():
                recipients = [{"emailAddress": {"address": one}} for one in ([to] if isinstance(to, str) else to)]
                content = {"contentType": "Text", "content": body}
                message = {"subject": subject, "body": content, "toRecipients": recipients}
                http.write("POST", f"/users/{user_segment(sender, 'sender')}/sendMail", {"message": message})

        @catalog.true_side_effect(
            next_steps=[
                "In Intune, open the device {args[managed_device]} and see whether the wipe is pending or done.",
                "If it is pending, have its user keep it off the network and copy their files now.",
                "If it is done, enrol the device again and restore its user's files from backup.",
            ],
            respond_within=timedelta(minutes=15),
        )
        def wipe_device(managed_device: str, keep_enrollment: bool = False, keep_user_data: bool = False) -> None:
            """Reset a device. It takes Intune's id for the device, not the directory's."""
            with _as_action():
                path = f"/deviceManagement/managedDevices/{guid(managed_device, 'managed device')}/wipe"
                http.write("POST", path, {"keepEnrollmentData": keep_enrollment, "keepUserData": keep_user_data})

        self.add_group_member, self.remove_group_member = add_group_member, remove_group_member
        self.assign_compliance_policy = assign_compliance_policy
        self.enable_user, self.disable_user = enable_user, disable_user
        self.assign_license, self.remove_license = assign_license, remove_license
        self.send_mail, self.wipe_device = send_mail, wipe_device

    def user_id(self, name: str) -> str:
        """The object id of the user with this principal name. It only reads, so it needs no run."""
        user = self._http.get(f"/users/{user_segment(name, 'user')}?$select=id")
        return guid(user.get("id"), "id in Graph's answer")

    def close(self) -> None:
        """Close the connections. The next call opens new ones."""
        self._http.close()

    def _set(self, setting: Setting, state: Any) -> Outcome:
        with _as_action():
            return Outcome(changed=Change(setting, current_step().before, state).make())

    def _sets(self, locate: Callable[..., Setting], wanted: Any, by_hand: str) -> Callable[[Function], Function]:
        """Declare an action that gives a setting the state `wanted`, which may be a function of the arguments."""

        def expected(**args: Any) -> Any:
            return wanted(**args) if callable(wanted) else wanted

        def resource(**args: Any) -> str:
            expected(**args)  # This runs before anything is recorded, so a bad id in any argument stops the call here.
            return locate(self._tenant, **args).resource

        def change(step: Step) -> Change:
            return Change(locate(self._tenant, **step.args), step.before, expected(**step.args))

        def read_setting(step: Step) -> Any:
            with _as_handler():
                if step.result is None and not step.in_doubt:
                    return change(step).read_before_acting()
                return change(step).read(in_doubt=step.in_doubt)

        def wanted_setting(step: Step) -> Any:
            return expected(**step.args)

        def restore_setting(step: Step) -> None:
            if step.before is None:
                raise Conflict("Its state before the action is not known, so it was left alone.")
            if step.result == Outcome(changed=False):
                raise Conflict("Graph said that it was already so: the change is someone else's, and was left alone.")
            with _as_handler():
                change(step).undo()

        settle, confirm_within, watch_for = self._timing
        return self._catalog.stateful_external(
            snapshot=read_setting,
            expect=wanted_setting,
            restore=restore_setting,
            resource=resource,
            next_steps=["See how it stands now, and in the audit log who changed it last.", f"If it was us: {by_hand}"],
            settle=settle,
            confirm_within=confirm_within,
            watch_for=watch_for,
            timeout=_HANDLER_SECONDS,
        )


def _licensed(user: str, sku: str, disabled_plans: Sequence[str]) -> dict[str, Any]:
    return licensed(disabled_plans)


def _license(tenant: Tenant, user: str, sku: str, disabled_plans: Sequence[str] = ()) -> License:
    return License(tenant, user, sku)


@contextmanager
def _as_action() -> Iterator[None]:
    with refusing_unless_in_doubt(GraphError, GraphRefused):
        try:
            yield
        except InvalidInput as error:
            raise GraphError(str(error)) from None


@contextmanager
def _as_handler() -> Iterator[None]:
    with waiting_when_asked(GraphError):
        try:
            yield
        except InTheWay as error:
            raise Conflict(str(error)) from None
