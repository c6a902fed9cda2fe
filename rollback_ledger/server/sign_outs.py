"""The sessions that have been ended, on this server or on any other."""

from rollback_processors.transports.local import LocalLog
from rollback_producers.authors import Author
from rollback_schemas.sign_outs import SignedOut, subject_of


class SignOuts:
    """Its methods use the log, so call them on a thread."""

    def __init__(self, log: LocalLog, author: Author) -> None:
        self._log = log
        self._author = author
        self._unrecorded: set[str] = set()

    def add(self, session_id: str) -> None:
        """If the log cannot be reached this raises, and the session has ended on this server alone."""
        self._unrecorded.add(session_id)
        self._log.append(self._author.event(subject_of(session_id), SignedOut())).result()
        self._unrecorded.discard(session_id)

    def __contains__(self, session_id: str) -> bool:
        return session_id in self._unrecorded or bool(self._log.queries.rows_of(subject_of(session_id)))
