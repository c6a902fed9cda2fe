"""Routes that no real vendor has: one sets a scene, and one tells the truth. Agents and probes use neither."""

from fastapi import APIRouter, Request
from pydantic import BaseModel

from rollback_ledger.demo.simulators.faults import Fault
from rollback_ledger.demo.simulators.replicas import Lag
from rollback_ledger.demo.simulators.tenant import Tenant
from rollback_ledger.demo.simulators.vendor import Parcel, Vendor


class Scene(BaseModel):
    """One laptop, and how the outside systems will treat it."""

    device: str
    group: str
    order: str
    lag: Lag
    box_leaves: bool
    faults: list[Fault]


class Truth(BaseModel):
    member: bool
    """The device is in the group, or a write that puts it there is on its way."""
    removal_under_way: bool
    parcel: Parcel


routes = APIRouter(prefix="/backstage")


@routes.post("/scenes", status_code=204)
async def set_scene(request: Request, scene: Scene) -> None:
    tenant: Tenant = request.app.state.tenant
    vendor: Vendor = request.app.state.vendor
    if scene.group not in tenant.objects:
        tenant.add("group", scene.group)
    tenant.add("device", scene.device, scene.lag)
    if not scene.box_leaves:
        vendor.slow.add(scene.order)
    request.app.state.faults.extend(scene.faults)


@routes.get("/truth")
async def tell_truth(request: Request, device: str, group: str, order: str, at: float) -> Truth:
    """How things stood at a moment, so that a slow reader does not blur when a claim was true."""
    tenant: Tenant = request.app.state.tenant
    vendor: Vendor = request.app.state.vendor
    memberships = [group in groups for groups in tenant.find(device).groups.truth(at)]
    member = any(memberships)
    return Truth(member=member, removal_under_way=member and not memberships[-1], parcel=vendor.parcel(order, at))
