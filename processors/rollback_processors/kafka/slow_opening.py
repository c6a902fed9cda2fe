"""Shows the progress of an opening that has much of the ledger to copy."""

import logging
from time import monotonic

logger = logging.getLogger("rollback_ledger")

_SECONDS_UNTIL_SLOW = 3.0
_SECONDS_BETWEEN_REPORTS = 5.0
_ADVICE = (
    " Each process on kafka:// keeps a whole copy, with every app's arguments. To avoid that, run"
    " `rollback-ledger serve` and give this process the server's URL; docs/service.md says how."
)


class SlowOpening:
    def __init__(self, url: str, *, recommends_server: bool) -> None:
        self._url = url
        self._advice = _ADVICE if recommends_server else ""
        self._report_at = monotonic() + _SECONDS_UNTIL_SLOW

    def report(self, read: int, total: int) -> None:
        if monotonic() >= self._report_at:
            # A warning, since Python shows nothing less by default.
            progress = f"{read:,} of {total:,} events ({read * 100 // total}%)"
            logger.warning("Copying the ledger %s: %s.%s", self._url, progress, self._advice)
            self._report_at, self._advice = monotonic() + _SECONDS_BETWEEN_REPORTS, ""
