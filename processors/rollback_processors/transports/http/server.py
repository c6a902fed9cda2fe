"""A server's address, and the settings for reaching it."""

import ipaddress
import re
import ssl
from pathlib import Path
from urllib.parse import quote, urlsplit

from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from rollback_producers.forks import cached_property
from rollback_schemas.errors import InvalidInput

PREFIX = "ROLLBACK_LEDGER_"

_FORM = "Use https://HOST[:PORT]."
_HOST = re.compile(r"[a-z0-9._:-]{1,253}")
_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{1,500}")


class ServerSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)

    token: SecretStr | None = None
    ca_file: Path | None = None
    allow_http: bool = False
    timeout: float = Field(default=30, ge=1, le=3_600)
    """Seconds until a read or write gives up. A shorter outage of the servers raises no error."""


class Server:
    def __init__(self, url: str, **given: object) -> None:
        """`given` overrides the environment. Nothing is contacted yet."""
        try:
            settings = ServerSettings(**given)  # type: ignore[arg-type]
        except ValidationError as error:
            # Not the error's own text, which repeats the values.
            names = [(str(item["loc"][0]), item["msg"]) for item in error.errors()]
            problems = [f"{f'`{name}`' if name in given else PREFIX + name.upper()}: {why}." for name, why in names]
            raise InvalidInput(" ".join(problems)) from None
        self.uses_tls, self.host, self.port, self.path, self.url = _parse(url)
        self.timeout = settings.timeout
        self.token = None if settings.token is None else settings.token.get_secret_value().strip()
        self._ca_file = settings.ca_file and settings.ca_file.expanduser().absolute()
        if self.token is not None and not _TOKEN.fullmatch(self.token):
            raise InvalidInput(
                f"The token, in `token=` or {PREFIX}TOKEN, must be only the secret that `rollback-ledger token` "
                "printed: no quotes, no `Bearer`, and not a line of the tokens file."
            )
        if not (self.uses_tls or self.is_on_loopback or settings.allow_http):
            raise InvalidInput(
                f"{self.url} is plain HTTP to another machine, which would show the token and every argument to the "
                "network. Use https://. On a network that you trust, "
                f"pass `allow_http=True` or set {PREFIX}ALLOW_HTTP=1."
            )
        if self._ca_file is not None and not self.uses_tls:
            raise InvalidInput(f"A CA file is set, but {self.url} does not use TLS. Use https://.")

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == (443 if self.uses_tls else 80) else f"{host}:{self.port}"

    @property
    def is_on_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @cached_property
    def tls(self) -> ssl.SSLContext:
        """Checks the server's certificate and name."""
        try:
            return ssl.create_default_context(cafile=self._ca_file)
        except OSError as error:
            raise InvalidInput(
                f"Cannot load the CA file {self._ca_file}: {error.strerror or error}. "
                f"Name a PEM file in `ca_file=` or {PREFIX}CA_FILE."
            ) from None


def _parse(url: str) -> tuple[bool, str, int, str, str]:
    """Whether it uses TLS, its host, port and path, and the URL as it is shown."""
    if any(mark in url for mark in "@?#"):
        raise InvalidInput(
            f"A server's URL takes no credentials or options, since URLs get printed. Set {PREFIX}TOKEN. {_FORM}"
        )
    try:
        parts = urlsplit(url)
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
    except ValueError as error:
        raise InvalidInput(f"{url!r} is not a server's URL: {error}. {_FORM}") from None
    if not _HOST.fullmatch(host) or port == 0:
        raise InvalidInput(f"{url!r} names no host and port. {_FORM}")
    uses_tls = parts.scheme == "https"
    path = quote(parts.path.rstrip("/").removesuffix("/api/v1"), safe="/%", errors="replace")
    return uses_tls, host, port or (443 if uses_tls else 80), path, f"{parts.scheme}://{parts.netloc.lower()}{path}"
