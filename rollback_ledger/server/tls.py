"""Loads the server's certificate and key, or says what is wrong with them."""

import ssl
from pathlib import Path

from rollback_schemas.errors import InvalidInput

PASSWORD_VARIABLE = "ROLLBACK_LEDGER_TLS_KEY_PASSWORD"


def load_tls(certificate: Path | None, key: Path | None = None, password: str | None = None) -> ssl.SSLContext | None:
    """`None` without a certificate. Without `key`, the certificate's file holds that too."""
    if certificate is None:
        if key is not None:
            raise InvalidInput("--tls-key needs --tls-cert.")
        return None
    _check_readable(certificate, "--tls-cert")
    if key is not None:
        _check_readable(key, "--tls-key")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(certificate)
    except ssl.SSLError:
        raise InvalidInput(f"--tls-cert: {certificate} holds no certificate in PEM format.") from None
    key_file, is_encrypted = key or certificate, False

    def give_password() -> str:
        """Without this, OpenSSL would ask at the terminal."""
        nonlocal is_encrypted
        is_encrypted = True
        if not password:
            raise InvalidInput(f"The key in {key_file} is encrypted. Set {PASSWORD_VARIABLE} to its password.")
        return password

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.set_alpn_protocols(["http/1.1"])
    try:
        context.load_cert_chain(certificate, key, give_password)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            problem = f"The key in {key_file} does not belong to the first certificate in {certificate}."
        elif error.reason and error.reason.endswith(("TOO_SMALL", "TOO_WEAK")):
            problem = f"--tls-cert: a key or signature in {certificate} is too weak. Get a new certificate."
        elif is_encrypted:
            problem = f"{PASSWORD_VARIABLE} is not the password of the key in {key_file}."
        else:
            problem = f"{key_file} holds no private key in PEM format. Name the key's file with --tls-key."
        raise InvalidInput(problem) from None
    return context


def _check_readable(path: Path, option: str) -> None:
    try:
        path.open("rb").close()
    except OSError as error:
        raise InvalidInput(f"{option}: cannot read {path}: {error.strerror}.") from None
