"""What every place that is told about cases has in common: a webhook's endpoint, or a service behind Apprise."""

import os
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from datetime import UTC, date, datetime
from typing import Annotated, ClassVar, Literal, NamedTuple, Protocol

import httpx
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, field_validator

from rollback_ledger.server.console.rendering import case_link
from rollback_ledger.subscriptions import Delivery
from rollback_ledger.subscriptions.subscription import check_plain_name

CONSOLE_VARIABLE = "ROLLBACK_LEDGER_CONSOLE_URL"
NEEDS_CONSOLE = (
    "a link to the case needs the console's address. "
    f'Put console_url = "https://HOST" at the top of the file, or set {CONSOLE_VARIABLE}'
)

_MAX_NAME_LENGTH = 80

Events = Annotated[frozenset[Literal["opened", "overdue", "closed"]], Field(min_length=1)]


class Failed(Exception):
    """An attempt to send. Its text is logged, so it holds no address."""

    def __init__(self, why: str, retry_after: float = 0.0, *, holds_all: bool = False) -> None:
        super().__init__(why)
        self.retry_after = retry_after
        self.holds_all = holds_all


class Gone(Exception):
    pass


class Channel(Protocol):
    async def send(self, deliveries: Sequence[Delivery]) -> None:
        """One message. Raises `Failed` or `Gone`."""


class Gathering(NamedTuple):
    """How long changes wait for each other, to go in one message."""

    quiet_seconds: float
    longest_seconds: float
    seconds_between_messages: float


class Destination(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True, hide_input_in_errors=True)

    KIND: ClassVar[str]
    """For log lines."""
    SUBSCRIPTION_PREFIX: ClassVar[str]

    name: str
    url: str | None = Field(default=None, repr=False)
    """Often a secret itself, so it is never logged."""
    url_env: str | None = Field(default=None, repr=False)
    console_url: str | None = Field(
        default_factory=lambda: os.environ.get(CONSOLE_VARIABLE) or None, validate_default=True
    )
    events: Events = frozenset({"opened", "overdue", "closed"})
    since: AwareDatetime | None = None
    timeout: float = Field(default=15, gt=0, le=300)

    @abstractmethod
    def channel(self) -> AbstractAsyncContextManager[Channel]: ...

    @property
    def gathering(self) -> Gathering | None:
        """`None` if each change is a message of its own."""
        return None

    def wants(self, delivery: Delivery) -> bool:
        return delivery.change in self.events and (self.since is None or delivery.time >= self.since)

    def link_to(self, case_id: str | None) -> str:
        """To the queue, if no case is named."""
        return f"{self.console_url}{'/' if case_id is None else case_link(case_id)}"

    def _read_url(self) -> str:
        if self.url is not None and self.url_env is None:
            return self.url
        if self.url is None and self.url_env is not None:
            return from_environment(self.url_env, "`url_env`")
        raise ValueError("give either `url` or `url_env`")

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        return check_plain_name(name, "an endpoint", _MAX_NAME_LENGTH)

    @field_validator("console_url")
    @classmethod
    def _check_console_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parsed = web_address(url)
        if parsed.userinfo or parsed.query or parsed.fragment:
            raise ValueError("it goes into every message, so it can have no password, query or fragment")
        return str(parsed).rstrip("/")

    @field_validator("since", mode="before")
    @classmethod
    def _start_of_day(cls, since: object) -> object:
        return datetime(since.year, since.month, since.day, tzinfo=UTC) if type(since) is date else since


def web_address(url: str, subject: str = "") -> httpx.URL:
    try:
        parsed = httpx.URL(url)
        if parsed.scheme in ("http", "https") and parsed.host and 0 < (parsed.port or 80) <= 65_535 and " " not in url:
            return parsed
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise ValueError(f"{subject}must be an address that starts with https:// or http://")


def from_environment(variable: str, key: str) -> str:
    """The error does not repeat the variable's name, in case someone wrote the secret there."""
    if not (value := os.environ.get(variable, "").strip()):
        raise ValueError(f"the environment variable that {key} names is empty or not set")
    return value
