"""The one record in the log that belongs to no run. Readers pass over it, as over any type that they do not know."""

from rollback_schemas.records import Payload


class SignedOut(Payload):
    """A console session has ended. It is in the log because that is all that several servers share."""

    TYPE = "rollback.console.signed-out"


def subject_of(session_id: str) -> str:
    return f"rollback-ledger/sign-out/{session_id}"
