"""Named, durable subscriptions to the compensation queue."""

from rollback_ledger.subscriptions.subscription import Delivery, Subscription

__all__ = ["Delivery", "Subscription"]
