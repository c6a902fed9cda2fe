"""Says why a TLS handshake failed, and what to do about it."""

import ssl

# OpenSSL's X509_V_ERR_* numbers, for which `ssl` has no names.
_UNKNOWN_CA = {2, 18, 19, 20, 21}
_NOT_YET_VALID, _EXPIRED = 9, 10
_WRONG_NAME = {62, 64}
_STRICT_CHECKS = {78, *range(80, 95)}
_INVALID_CA = 79

_NOT_TLS = {"WRONG_VERSION_NUMBER", "UNKNOWN_PROTOCOL", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG"}
_HOW_TO_ISSUE_A_CA = "basicConstraints=critical,CA:TRUE, keyUsage=critical,keyCertSign and a subjectKeyIdentifier"


def explain_tls_failure(error: ssl.SSLError, ca_setting: str) -> str:
    """A clause to follow a colon, then the remedy. `ca_setting` names where the user gives a CA's PEM file."""
    if isinstance(error, ssl.SSLCertVerificationError) and hasattr(error, "verify_code"):
        said = f"certificate verify failed: {error.verify_message.rstrip('.')}"
        cause, remedy = _refusal(error.verify_code, ca_setting)
        return f"{cause} ({said}). {remedy}"
    reason = getattr(error, "reason", None) or ""
    if reason in _NOT_TLS:
        return "this port does not speak TLS. Check the port, and whether the server has TLS turned on."
    if isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError):
        return "the server hung up during the TLS handshake. Check that this port speaks TLS."
    if "ALERT" in reason and ("CERTIFICATE" in reason or "UNKNOWN_CA" in reason):
        return f"the server wants a client certificate that it trusts ({reason}). Check the one that is given, if any."
    return f"the TLS handshake failed: {error}. Check {ca_setting}, and that this port speaks TLS."


def _refusal(code: int, ca_setting: str) -> tuple[str, str]:
    if code in _STRICT_CHECKS:
        return (
            "the server's certificate or its CA fails the strict X.509 checks that Python makes since 3.13",
            f"Issue the CA with {_HOW_TO_ISSUE_A_CA}, and the server's certificate with an authorityKeyIdentifier "
            f"and a subjectAltName. Then give that CA in {ca_setting}.",
        )
    if code == _INVALID_CA:
        return (
            "the server's certificate is signed by one that is not marked as a CA",
            f"Issue the CA with {_HOW_TO_ISSUE_A_CA}, and give it in {ca_setting}.",
        )
    if code in _UNKNOWN_CA:
        return (
            "the server's certificate is not signed by a CA that is trusted here",
            f"Give the CA's PEM file in {ca_setting}, and have the server send any intermediate certificates.",
        )
    if code in _WRONG_NAME:
        return (
            "the server's certificate is for another host name",
            "Use a name that is in its subjectAltName, or issue it again with this one.",
        )
    if code == _EXPIRED:
        return "the server's certificate or its CA has expired", "Renew it, or correct this machine's clock."
    if code == _NOT_YET_VALID:
        return "the server's certificate or its CA is not valid yet", "Check this machine's clock, and the issuer's."
    return "the server's certificate was refused", f"Check it, and {ca_setting}."
