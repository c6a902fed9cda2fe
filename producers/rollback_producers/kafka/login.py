"""How the clients prove who they are, and what to say when that fails."""

from typing import Any

from rollback_producers.forks import cached_property
from rollback_producers.kafka.client_logs import hide_wire_dumps
from rollback_producers.kafka.settings import PREFIX, KafkaSettings
from rollback_producers.kafka.tokens import Tokens


class Login:
    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings

    @cached_property
    def tokens(self) -> Tokens | None:
        provider = self._settings.sasl_token_provider
        return None if provider is None else Tokens(provider)

    def options(self, *, for_aiokafka: bool = False) -> dict[str, Any]:
        settings = self._settings
        options: dict[str, Any] = {"security_protocol": settings.security_protocol}
        if settings.uses_tls:
            options["ssl_context"] = settings.tls_context()
        if settings.uses_sasl:
            options["sasl_mechanism"] = settings.sasl_mechanism
            hide_wire_dumps()
        if settings.sasl_password is not None:
            options["sasl_plain_username"] = settings.sasl_username
            options["sasl_plain_password"] = _Password(settings.sasl_password.get_secret_value())
        if self.tokens is not None:
            # Not at the top, since aiokafka is slow to import.
            from rollback_producers.kafka.token_providers import AsyncProvider, BlockingProvider

            options["sasl_oauth_token_provider"] = (AsyncProvider if for_aiokafka else BlockingProvider)(self.tokens)
        return options

    def refusal(self, error: BaseException | None = None) -> str:
        """What follows "refused"."""
        settings = self._settings
        if self.tokens is None:
            return (
                f"the {settings.sasl_mechanism} login of {settings.sasl_username!r}. "
                f"Check {PREFIX}SASL_USERNAME, _PASSWORD and _MECHANISM."
            )
        said = "" if error is None else f" ({self.tokens.hidden_in(str(error))})"
        return (
            f"the OAUTHBEARER login with the token from {settings.sasl_token_provider}{said}. "
            "Check the token's issuer, audience, scope and expiry, and that this listener takes OAUTHBEARER."
        )


class _Password(str):
    """kafka-python logs its whole configuration."""

    def __repr__(self) -> str:
        return "'********'"
