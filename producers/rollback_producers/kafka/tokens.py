"""OAUTHBEARER tokens, from the user's provider."""

import importlib
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from datetime import datetime
from math import inf, isfinite
from typing import NamedTuple

from rollback_producers.errors import LedgerUnavailable
from rollback_producers.forks import in_each_process
from rollback_producers.kafka.settings import PREFIX
from rollback_schemas.errors import InvalidInput

_SETTING = f"{PREFIX}SASL_TOKEN_PROVIDER"
_SECONDS_TO_ANSWER = 10.0
_SECONDS_BETWEEN_CALLS = 1.0
_SECONDS_WITHOUT_AN_EXPIRY = 10.0
_LEAST_EPOCH_MILLISECONDS = 1e11
"""1973 in milliseconds, and the year 5138 in seconds."""
_TOKEN = re.compile(r"[!-~]+")


class TokenUnavailable(LedgerUnavailable):
    pass


class _Token(NamedTuple):
    text: str
    renew_at: float
    expires_at: float
    """Both on the wall clock, which also runs while the machine sleeps."""


class Tokens:
    """Safe from any thread. Those who ask at the same time share one call of the provider."""

    def __init__(self, provider: str) -> None:
        self._name = provider
        self._provider = _load(provider)
        self._token = _Token("", -inf, -inf)
        in_each_process(self, Tokens._await_no_call)

    def _await_no_call(self) -> None:
        self._lock = threading.Lock()
        self._call: Future[None] | None = None
        self._called_at = -inf

    def current(self) -> str:
        if time.time() < self._token.renew_at:
            return self._token.text
        call, called_at = self._renewal()
        # The provider has a thread of its own, since one that hangs would stop the client's timeouts too.
        patience = _SECONDS_BETWEEN_CALLS if time.time() < self._token.expires_at else _SECONDS_TO_ANSWER
        wait([call], max(0.0, called_at + patience - time.monotonic()))
        if time.time() < (token := self._token).expires_at:
            return token.text
        if not call.done():
            raise self._failure("did not answer in time")
        raise self._failure(str(call.exception() or "gave a token that has expired"))

    def doubt(self) -> None:
        """A login has failed, so ask the provider again before the next."""
        self._token = self._token._replace(renew_at=-inf)

    def hidden_in(self, text: str) -> str:
        """A broker's refusal may quote the token."""
        return text.replace(self._token.text, "********") if self._token.text else text

    def _renewal(self) -> tuple[Future[None], float]:
        """The latest call of the provider, or a new one, and when it began."""
        with self._lock:
            call, now = self._call, time.monotonic()
            if call is None or now - self._called_at >= (_SECONDS_BETWEEN_CALLS if call.done() else _SECONDS_TO_ANSWER):
                call = self._call = Future()
                self._called_at = now
                threading.Thread(target=self._ask, args=(call,), name="rollback-ledger-token", daemon=True).start()
            return call, self._called_at

    def _ask(self, call: Future[None]) -> None:
        try:
            self._token = _token_in(self._provider())
        except TokenUnavailable as flaw:
            call.set_exception(flaw)
        except BaseException as error:
            call.set_exception(TokenUnavailable(f"raised {type(error).__name__}: {error}"))
        else:
            call.set_result(None)

    def _failure(self, what: str) -> TokenUnavailable:
        return TokenUnavailable(f"The token provider {self._name} {what.rstrip('.')}. Check it, and {_SETTING}.")


def _token_in(answer: object) -> _Token:
    """No error repeats any part of the answer."""
    text, expiry = answer if isinstance(answer, tuple | list) and len(answer) == 2 else (answer, None)
    if not isinstance(text, str):
        raise TokenUnavailable(f"must return a str, or a str and its expiry, but gave {type(text).__name__}")
    if not _TOKEN.fullmatch(text := text.strip()):
        raise TokenUnavailable("must return the token alone, but gave text that is empty, has spaces or is not ASCII")
    now = time.time()
    if expiry is None:
        return _Token(text, now + _SECONDS_WITHOUT_AN_EXPIRY, now + _SECONDS_WITHOUT_AN_EXPIRY)
    if isinstance(expiry, datetime):
        expiry = expiry.timestamp()
    if not isinstance(expiry, int | float) or not isfinite(expiry):
        raise TokenUnavailable(f"must give the expiry as a time since 1970 or a datetime, not {type(expiry).__name__}")
    expires_at = expiry / 1000 if expiry >= _LEAST_EPOCH_MILLISECONDS else expiry
    if expires_at <= now:
        raise TokenUnavailable("gave an expiry that has passed. It must be a time since 1970, not a duration")
    return _Token(text, (now + expires_at) / 2, expires_at)


def _load(provider: str) -> Callable[[], object]:
    module, _, path = provider.partition(":")
    try:
        found: object = importlib.import_module(module)
        for name in path.split("."):
            found = getattr(found, name)
    except (Exception, SystemExit) as error:
        raise InvalidInput(
            f"Cannot load the token provider {provider}: {type(error).__name__}: {error}. "
            f"The module in {_SETTING} must be installed, or be on PYTHONPATH."
        ) from None
    if not callable(found):
        raise InvalidInput(f"{_SETTING} must name a function, but {provider} is a {type(found).__name__}.")
    return found
