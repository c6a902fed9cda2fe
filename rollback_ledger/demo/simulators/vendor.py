"""A shipping vendor that accepts every cancellation, even of a box that has left."""

import time
from dataclasses import dataclass, field
from enum import StrEnum
from math import inf
from typing import Annotated, Any

from fastapi import APIRouter, Body, Request

from rollback_ledger.demo.simulators.faults import FaultyRoute, Rejected


class Parcel(StrEnum):
    NOT_ORDERED = "not_ordered"
    IN_WAREHOUSE = "in_warehouse"
    IN_TRANSIT = "in_transit"
    CANCELLED = "cancelled"


@dataclass
class Order:
    tracking: str
    leaves_at_once: bool
    ordered_at: float
    cancelled_at: float = inf


@dataclass
class Vendor:
    orders: dict[str, Order] = field(default_factory=dict)
    slow: set[str] = field(default_factory=set)
    """References whose box waits in the warehouse, where a cancellation stops it. Any other leaves at once."""

    def parcel(self, reference: str, at: float) -> Parcel:
        order = self.orders.get(reference)
        if order is None or at < order.ordered_at:
            return Parcel.NOT_ORDERED
        if order.leaves_at_once:
            return Parcel.IN_TRANSIT
        return Parcel.CANCELLED if at >= order.cancelled_at else Parcel.IN_WAREHOUSE

    def find(self, reference: str) -> Order:
        if reference not in self.orders:
            raise Rejected(404, "NoSuchOrder", "There is no such order.")
        return self.orders[reference]


routes = APIRouter(prefix="/vendor/orders", route_class=FaultyRoute)


@routes.put("/{reference}")
async def place_order(request: Request, reference: str, address: Annotated[str, Body(embed=True)]) -> dict[str, str]:
    vendor: Vendor = request.app.state.vendor
    order = Order(f"TRK-{len(vendor.orders) + 1:06}", reference not in vendor.slow, time.time())
    return {"tracking": vendor.orders.setdefault(reference, order).tracking, "address": address}


@routes.post("/{reference}/cancel")
async def cancel_order(request: Request, reference: str) -> dict[str, str]:
    order: Order = request.app.state.vendor.find(reference)
    order.cancelled_at = min(order.cancelled_at, time.time())
    return {"cancellation": "accepted"}


@routes.get("/{reference}")
async def get_order(request: Request, reference: str) -> dict[str, Any]:
    vendor: Vendor = request.app.state.vendor
    cancellation = None if vendor.find(reference).cancelled_at == inf else "accepted"
    return {"parcel": vendor.parcel(reference, time.time()), "cancellation": cancellation}
