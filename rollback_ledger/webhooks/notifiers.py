"""A service that people are notified through, by its Apprise URL."""

from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Self

from pydantic import Field, PrivateAttr, model_validator

from rollback_ledger.webhooks.destination import NEEDS_CONSOLE, Channel, Destination, Events, Gathering

_QUIET_SECONDS = 2.0
_LONGEST_SECONDS = 10.0


class Notifier(Destination):
    KIND = "Notifier"
    SUBSCRIPTION_PREFIX = "notify"

    events: Events = frozenset({"opened", "overdue"})
    digest_every: float = Field(default=30, ge=0, le=3600)

    _channel: Channel = PrivateAttr()

    def channel(self) -> AbstractAsyncContextManager[Channel]:
        return nullcontext(self._channel)

    @property
    def gathering(self) -> Gathering:
        return Gathering(_QUIET_SECONDS, _LONGEST_SECONDS, self.digest_every)

    @model_validator(mode="after")
    def _load(self) -> Self:
        try:
            from rollback_ledger.webhooks.apprise_channel import AppriseChannel
        except ModuleNotFoundError:
            raise ValueError(
                'notifications need Apprise. Install the `apprise` extra, or: pip install "apprise<3"'
            ) from None
        self._channel = AppriseChannel(self._read_url(), self.link_to, self.timeout)
        if self.console_url is None:
            raise ValueError(NEEDS_CONSOLE)
        return self
