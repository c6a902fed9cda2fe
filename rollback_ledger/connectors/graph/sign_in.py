"""Access tokens for Graph."""

import threading
from typing import Any, Protocol
from urllib.parse import quote

from rollback_ledger.connectors.graph.errors import GraphError
from rollback_producers.forks import in_each_process

_TIMEOUT_SECONDS = 15


class SignIn(Protocol):
    def __call__(self, scope: str, *, renew: bool) -> str:
        """Return an access token. It is asked for every request, so cache it. `renew` means that it was refused."""


class AppSignIn:
    """Signs in as an app registration, with MSAL. Making one does no I/O.

    Args:
        tenant: the tenant's id or domain.
        client_id: the registration's application id.
        credential: a client secret, or a certificate in the form that MSAL takes as `client_credential`.
        authority: the sign-in service, which differs in a national cloud.
        msal_options: passed on to `msal.ConfidentialClientApplication`, such as `proxies` or `http_client`.
    """

    def __init__(
        self,
        tenant: str,
        client_id: str,
        credential: str | dict[str, Any],
        *,
        authority: str = "https://login.microsoftonline.com",
        **msal_options: Any,
    ) -> None:
        self._client_id = client_id
        self._options = {
            "authority": f"{authority.rstrip('/')}/{quote(tenant, safe='')}",
            "client_credential": credential,
            "instance_discovery": False,
            "timeout": _TIMEOUT_SECONDS,
            **msal_options,
        }
        in_each_process(self, AppSignIn._start_signed_out)

    def _start_signed_out(self) -> None:
        self._app: Any = None
        self._lock = threading.Lock()

    def __call__(self, scope: str, *, renew: bool) -> str:
        with self._lock:
            self._app = self._app or self._open()
            if renew:
                self._app.remove_tokens_for_client()
            answer = self._app.acquire_token_for_client([scope])
        # MSAL returns a refusal instead of raising it.
        if "access_token" not in answer:
            cause = str(answer.get("error_description") or "no reason was given").splitlines()[0].rstrip(".")
            raise GraphError(
                f"Sign-in was refused ({answer.get('error')}): {cause}. Check the tenant, client id and credential."
            )
        return str(answer["access_token"])

    def _open(self) -> Any:
        try:
            import msal  # type: ignore[import-untyped]
        except ImportError:
            raise GraphError("Signing in needs MSAL. Install the `graph` extra, or: pip install msal") from None
        return msal.ConfidentialClientApplication(self._client_id, **self._options)
