"""Our tokens, in the form that each client wants. To both, a provider that fails is a connection to try again."""

import asyncio

import aiokafka.abc
import aiokafka.errors
import kafka.errors
import kafka.net.sasl.oauth

from rollback_producers.kafka.tokens import Tokens, TokenUnavailable


class BlockingProvider(kafka.net.sasl.oauth.AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens

    def token(self) -> str:
        try:
            return self._tokens.current()
        except TokenUnavailable as error:
            raise kafka.errors.KafkaConnectionError(str(error)) from error


class AsyncProvider(aiokafka.abc.AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens

    async def token(self) -> str:
        try:
            return await asyncio.to_thread(self._tokens.current)
        except TokenUnavailable as error:
            raise aiokafka.errors.KafkaConnectionError(str(error)) from error
