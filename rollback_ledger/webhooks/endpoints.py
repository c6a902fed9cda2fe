"""A webhook's endpoint, and the request that it gets for a change."""

import base64
import binascii
import os
import re
from datetime import UTC, datetime
from typing import Self

from pydantic import Field, PrivateAttr, SecretStr, field_validator, model_validator
from pydantic_core import to_json
from standardwebhooks import Webhook

from rollback_ledger.subscriptions import Delivery
from rollback_ledger.webhooks.body_template import BodyTemplate, TemplateFailed
from rollback_ledger.webhooks.destination import NEEDS_CONSOLE, Destination, Failed, from_environment, web_address
from rollback_ledger.webhooks.http_channel import HttpChannel, Post

_SECRET_PREFIX = "whsec_"
_LEAST_KEY_BYTES = 24
_MAKE_A_SECRET = f'Make one with: echo "{_SECRET_PREFIX}$(openssl rand -base64 32)"'
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9a-z-]+")
_OWN_HEADERS = ("content-length", "transfer-encoding", "webhook-id", "webhook-timestamp", "webhook-signature")


class Endpoint(Destination):
    KIND = "Webhook endpoint"
    SUBSCRIPTION_PREFIX = "webhook"

    secret: SecretStr | None = None
    secret_env: str | None = None
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    headers_env: dict[str, str] = Field(default_factory=dict, repr=False)
    body: str | None = Field(default=None, repr=False)

    _url: str = PrivateAttr()
    _signers: list[Webhook] = PrivateAttr(default_factory=list)
    _headers: dict[str, str] = PrivateAttr(default_factory=dict)
    _template: BodyTemplate | None = PrivateAttr(default=None)

    def channel(self) -> HttpChannel:
        return HttpChannel(self._post_for, self.timeout, shares_a_rate_limit=self.body is not None)

    def sign(self, message_id: str, time: datetime, body: str) -> str:
        """One signature for each secret, so that a receiver can change over at its own pace."""
        return " ".join(signer.sign(message_id, time, body) for signer in self._signers)

    def _post_for(self, delivery: Delivery) -> Post:
        now, message_id = datetime.now(UTC), f"msg_{delivery.id}"
        body = self._body_for(delivery, message_id)
        headers = {
            "content-type": "application/json",
            "user-agent": "rollback-ledger",
            **self._headers,
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
        }
        if self._signers:
            headers["webhook-signature"] = self.sign(message_id, now, body)
        return Post(self._url, headers, body)

    def _body_for(self, delivery: Delivery, message_id: str) -> str:
        case, change, time = delivery.case, delivery.change, delivery.time
        if self._template is None:
            return to_json({"type": f"case.{change}", "timestamp": time, "data": case}).decode()
        try:
            return self._template.render(case=case, change=change, id=message_id, link=self.link_to(case.id), time=time)
        except TemplateFailed as error:
            raise Failed(f"its template failed {error}") from None

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url is not None:
            web_address(url)
        return url

    @model_validator(mode="after")
    def _load(self) -> Self:
        self._url = self._read_url()
        web_address(self._url, "the variable that `url_env` names ")
        self._load_headers()
        self._load_template()
        # A service that needs a body or a header of its own has its own way to know who is calling.
        if self.secret is not None or self.secret_env is not None or not (self._template or self._headers):
            self._load_secrets()
        return self

    def _load_headers(self) -> None:
        for number, (name, text) in enumerate([*self.headers.items(), *self.headers_env.items()]):
            if not _HEADER_NAME.fullmatch(name.lower()):
                raise ValueError("a header's name has only ASCII letters, digits and dashes, as in X-Team")
            if name.lower() in _OWN_HEADERS:
                raise ValueError(f"the sender sets the header {name} itself")
            if name.lower() in self._headers:
                raise ValueError(f"the header {name} is given twice")
            value = text if number < len(self.headers) else from_environment(text, f"`headers_env.{name}`")
            if not (value.isascii() and value.isprintable()):
                raise ValueError(f"the header {name} must be one line of ASCII")
            if "{{" in value or "${" in value:
                raise ValueError(f"the header {name} is sent as it is written. For a variable, use `headers_env`")
            self._headers[name.lower()] = value

    def _load_template(self) -> None:
        if self.body is None:
            return
        try:
            self._template = BodyTemplate(self.body, self.events)
        except TemplateFailed as error:
            raise ValueError(f"body: {error}") from None
        if self._template.uses_link and self.console_url is None:
            raise ValueError(NEEDS_CONSOLE)

    def _load_secrets(self) -> None:
        if self.secret is not None and self.secret_env is None:
            secrets = self.secret.get_secret_value().split()
        elif self.secret is None and self.secret_env is not None:
            secrets = os.environ.get(self.secret_env, "").split()
        else:
            raise ValueError("give either `secret` or `secret_env`")
        if not secrets:
            where = "`secret`" if self.secret_env is None else "the environment variable that `secret_env` names"
            raise ValueError(f"{where} is empty or not set. {_MAKE_A_SECRET}")
        self._signers = [Webhook(_key(secret)) for secret in secrets]


def _key(secret: str) -> bytes:
    encoded = secret.removeprefix(_SECRET_PREFIX).rstrip("=")
    try:
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except (binascii.Error, ValueError):
        key = b""
    if len(key) < _LEAST_KEY_BYTES:
        raise ValueError(
            f"a secret is {_SECRET_PREFIX} and {_LEAST_KEY_BYTES} or more bytes in base64. {_MAKE_A_SECRET}"
        )
    return key
