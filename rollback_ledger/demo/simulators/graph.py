"""The routes of Microsoft Graph v1.0 that the connector uses, and the traps beside them.

Every route is async, so that all run on one thread and the state needs no lock.
"""

import secrets
import time
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, Form, Query, Request
from fastapi.responses import JSONResponse

from rollback_ledger.demo.simulators.faults import FaultyRoute, Rejected
from rollback_ledger.demo.simulators.tenant import CLIENT_ID, CLIENT_SECRET, Tenant, bad_request, not_found

_POLICY = "/deviceManagement/deviceCompliancePolicies/{policy}"


async def _tenant(request: Request) -> Tenant:
    tenant: Tenant = request.app.state.tenant
    return tenant


async def _signed_in(request: Request) -> Tenant:
    tenant = await _tenant(request)
    token = request.headers.get("Authorization", "").removeprefix("Bearer ")
    if tenant.tokens.get(token, 0) <= time.time():
        raise Rejected(401, "InvalidAuthenticationToken", "The token is missing or has expired.")
    return tenant


SignedIn = Annotated[Tenant, Depends(_signed_in)]
Json = Annotated[dict[str, Any], Body()]

sign_in = APIRouter(route_class=FaultyRoute)
routes = APIRouter(prefix="/v1.0", route_class=FaultyRoute)


@sign_in.post("/{tenant_name}/oauth2/v2.0/token")
async def issue_token(
    tenant: Annotated[Tenant, Depends(_tenant)],
    client_id: Annotated[str, Form()],
    client_secret: Annotated[str, Form()],
) -> JSONResponse:
    if (client_id, client_secret) != (CLIENT_ID, CLIENT_SECRET):
        return JSONResponse({"error": "invalid_client", "error_description": "The client secret is wrong."}, 401)
    token = secrets.token_hex(16)
    tenant.tokens[token] = time.time() + tenant.token_seconds
    return JSONResponse({"token_type": "Bearer", "expires_in": tenant.token_seconds, "access_token": token})


@routes.get("/directoryObjects/{object_id}")
async def get_object(tenant: SignedIn, object_id: str) -> dict[str, Any]:
    return {"@odata.type": f"#microsoft.graph.{tenant.find(object_id).kind}", "id": object_id}


@routes.get("/{kind}s/{member}/memberOf")
async def list_groups(tenant: SignedIn, request: Request, kind: str, member: str) -> dict[str, Any]:
    groups = sorted(tenant.find(member, kind).groups.read())
    return _page(tenant, request, [{"@odata.type": "#microsoft.graph.group", "id": group} for group in groups])


@routes.post("/groups/{group}/members/$ref", status_code=204)
async def add_member(tenant: SignedIn, group: str, body: Json) -> None:
    _require_static(tenant, group)
    groups = tenant.find(str(body.get("@odata.id")).rpartition("/directoryObjects/")[2]).groups
    if group in groups.latest:
        raise bad_request("It is a member already.")
    groups.write(groups.latest | {group})


@routes.delete("/groups/{group}/members/{member}/$ref", status_code=204)
async def remove_member(tenant: SignedIn, group: str, member: str) -> None:
    _require_static(tenant, group)
    groups = tenant.find(member).groups
    if group not in groups.latest:
        # Graph is reported to give either answer.
        raise not_found("such member") if member[-1] < "8" else bad_request("It is not a member.")
    groups.write(groups.latest - {group})


@routes.delete("/groups/{group}/members/{member}", status_code=204)
async def delete_member_itself(tenant: SignedIn, member: str) -> None:
    tenant.find(member)
    del tenant.objects[member]


@routes.get("/users/{name}")
async def get_user(
    tenant: SignedIn, name: str, select: Annotated[str, Query(alias="$select")] = "id"
) -> dict[str, Any]:
    user_id = tenant.user_id(name)
    user = tenant.find(user_id)
    answer: dict[str, Any] = {"id": user_id}
    if "accountEnabled" in select:
        answer["accountEnabled"] = user.enabled.read()
    if "licenseAssignmentStates" in select:
        inherited = [(sku, group, list[str]()) for sku, group in user.inherited_licenses.items()]
        direct = [(sku, None, plans) for sku, plans in user.licenses.read().items()]
        answer["licenseAssignmentStates"] = [
            {"skuId": sku, "assignedByGroup": group, "disabledPlans": plans, "state": "Active"}
            for sku, group, plans in (*inherited, *direct)
        ]
    return answer


@routes.patch("/users/{user}", status_code=204)
async def update_user(tenant: SignedIn, user: str, body: Json) -> None:
    tenant.find(user, "user").enabled.write(body["accountEnabled"])


@routes.post("/users/{user_id}/assignLicense")
async def assign_license(tenant: SignedIn, user_id: str, body: Json) -> dict[str, Any]:
    user = tenant.find(user_id, "user")
    if body["addLicenses"] and user.usage_location is None:
        raise bad_request("The user has no usage location.")
    if not set(body["removeLicenses"]) <= user.licenses.latest.keys():
        raise bad_request("The user does not hold that licence directly.")
    kept = {sku: plans for sku, plans in user.licenses.latest.items() if sku not in body["removeLicenses"]}
    user.licenses.write(kept | {added["skuId"]: added["disabledPlans"] for added in body["addLicenses"]})
    return {"id": user_id}


@routes.get(f"{_POLICY}/assignments")
async def list_assignments(tenant: SignedIn, request: Request, policy: str) -> dict[str, Any]:
    targets = tenant.policy(policy).read()
    return _page(tenant, request, [{"id": f"{policy}_{n}", "target": target} for n, target in enumerate(targets)])


@routes.post(f"{_POLICY}/assign")
async def replace_assignments(tenant: SignedIn, policy: str, body: Json) -> dict[str, Any]:
    tenant.policy(policy).write([assignment["target"] for assignment in body["assignments"]])
    return {"value": body["assignments"]}


@routes.post("/users/{sender}/sendMail", status_code=202)
async def send_mail(tenant: SignedIn, sender: str, body: Json) -> None:
    tenant.mail.append({"from": tenant.user_id(sender), **body["message"]})


@routes.post("/deviceManagement/managedDevices/{device}/wipe", status_code=204)
async def wipe(tenant: SignedIn, device: str) -> None:
    tenant.wiped.append(device)


def _require_static(tenant: Tenant, group: str) -> None:
    if tenant.find(group, "group").dynamic:
        raise Rejected(403, "Authorization_RequestDenied", "A dynamic group's members follow from its rule.")


def _page(tenant: Tenant, request: Request, items: Sequence[object]) -> dict[str, Any]:
    """Every second page is empty, as Graph's may be."""
    page = int(request.query_params.get("$skiptoken", 0))
    start = (page + 1) // 2 * tenant.page_size
    end = start if page % 2 else start + tenant.page_size
    answer: dict[str, Any] = {"value": items[start:end]}
    if end < len(items):
        link = request.url.include_query_params(**{"$skiptoken": page + 1})
        answer["@odata.nextLink"] = str(link.replace(netloc=tenant.next_link_host or link.netloc))
    return answer
