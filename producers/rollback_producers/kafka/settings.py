"""Settings that come from `ROLLBACK_LEDGER_KAFKA_*` environment variables."""

import os
import re
import ssl
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from rollback_schemas.errors import InvalidInput
from rollback_schemas.topics import Topics

PREFIX = "ROLLBACK_LEDGER_KAFKA_"


def _default_state_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rollback-ledger" / "kafka"


class KafkaSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)

    topic_prefix: str = Topics().prefix
    state_dir: Path = Field(default_factory=_default_state_dir)
    """For local copies of the ledger. They can be deleted, and are then read from the topic again."""
    timeout: float = Field(default=30, ge=1, le=3_600)
    """Seconds until a read or write gives up. A shorter outage of the brokers raises no error."""
    session_timeout: float = Field(default=10, ge=1, le=3_600)
    """Seconds until a dead processor's or worker's partitions go to another."""

    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "PLAIN"
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    sasl_token_provider: str | None = None
    """MODULE:FUNCTION, which returns a token for OAUTHBEARER, or a token and its expiry."""
    ssl_ca_file: Path | None = None
    ssl_cert_file: Path | None = None
    ssl_key_file: Path | None = None
    ssl_key_password: SecretStr | None = None

    @classmethod
    def read(cls) -> Self:
        try:
            settings = cls()
        except ValidationError as error:
            # Not the error's own text, which repeats the values.
            problems = [f"{PREFIX}{str(item['loc'][0]).upper()}: {item['msg']}." for item in error.errors()]
            raise InvalidInput(" ".join(problems)) from None
        settings._check_security()
        return settings

    @property
    def uses_sasl(self) -> bool:
        return self.security_protocol.startswith("SASL")

    @property
    def uses_tls(self) -> bool:
        return self.security_protocol.endswith("SSL")

    def tls_context(self) -> ssl.SSLContext:
        """Checks the broker's certificate and host name."""
        setting = "SSL_CA_FILE"
        try:
            context = ssl.create_default_context(cafile=self.ssl_ca_file)
            if self.ssl_cert_file is not None:
                setting = "SSL_CERT_FILE, _KEY_FILE and _KEY_PASSWORD"
                # Never None, which would prompt on the terminal.
                password = self.ssl_key_password.get_secret_value() if self.ssl_key_password else ""
                context.load_cert_chain(self.ssl_cert_file, self.ssl_key_file, password)
        except OSError as error:
            raise InvalidInput(f"Cannot load the PEM files for TLS: {error}. Check {PREFIX}{setting}.") from None
        return context

    @field_validator("security_protocol", "sasl_mechanism", mode="before")
    @classmethod
    def _in_capitals(cls, value: object) -> object:
        return value.strip().upper() if isinstance(value, str) else value

    @field_validator("state_dir", "ssl_ca_file", "ssl_cert_file", "ssl_key_file")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path and path.expanduser().absolute()

    def _check_security(self) -> None:
        """A setting that would be ignored is refused: whoever gave it believes that the connection is protected."""
        protocol = f"{PREFIX}SECURITY_PROTOCOL is {self.security_protocol}"
        if self.sasl_token_provider or (self.uses_sasl and self.sasl_mechanism == "OAUTHBEARER"):
            self._check_token_login()
        elif self.uses_sasl and not (self.sasl_username and self.sasl_password):
            raise InvalidInput(f"{protocol}, so set {PREFIX}SASL_USERNAME and {PREFIX}SASL_PASSWORD.")
        if not self.uses_sasl and (self.sasl_username or self.sasl_password or self.sasl_token_provider):
            raise InvalidInput(f"A SASL login is set, but {protocol}. Use SASL_SSL or SASL_PLAINTEXT.")
        if not self.uses_tls and (self.ssl_ca_file or self.ssl_cert_file or self.ssl_key_file):
            raise InvalidInput(f"A TLS file is set, but {protocol}. Use SSL or SASL_SSL.")
        if self.ssl_key_file and not self.ssl_cert_file:
            raise InvalidInput(f"{PREFIX}SSL_KEY_FILE is set, so set {PREFIX}SSL_CERT_FILE too.")

    def _check_token_login(self) -> None:
        if self.sasl_mechanism != "OAUTHBEARER":
            raise InvalidInput(f"{PREFIX}SASL_TOKEN_PROVIDER is set, so set {PREFIX}SASL_MECHANISM to OAUTHBEARER.")
        # The value is not repeated, since it may be a token.
        if not re.fullmatch(r"[\w.]+:[\w.]+", self.sasl_token_provider or ""):
            raise InvalidInput(f"For OAUTHBEARER, set {PREFIX}SASL_TOKEN_PROVIDER to MODULE:FUNCTION.")
        if self.sasl_username or self.sasl_password:
            raise InvalidInput(f"OAUTHBEARER would ignore {PREFIX}SASL_USERNAME and _PASSWORD. Unset them.")
