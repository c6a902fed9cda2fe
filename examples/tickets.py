"""Keeps one ticket for each case. Run it beside an agent: python examples/tickets.py [--url URL]

The ticket system here is a folder of JSON files. Replace `file_ticket` with calls to yours.
"""

import argparse
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from rollback_ledger import Case, Subscription


def file_ticket(folder: Path, case: Case) -> None:
    """A change can arrive twice, or after a newer one. Keying on the id and comparing revisions makes that harmless."""
    ticket = folder / f"{quote(case.id, safe='')}.json"
    if ticket.exists() and Case.model_validate_json(ticket.read_bytes()).revision >= case.revision:
        return
    draft = ticket.with_suffix(".draft")
    draft.write_text(case.model_dump_json(indent=2), encoding="utf-8")
    draft.replace(ticket)


def main() -> None:
    parser = argparse.ArgumentParser(description="Keep one ticket for each case.")
    parser.add_argument("--url", help="The ledger. Default: ROLLBACK_LEDGER_URL, then the local ledger.")
    parser.add_argument("--folder", type=Path, default=Path("tickets"))
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)

    with Subscription("tickets", options.url) as changes, suppress(KeyboardInterrupt):
        for delivery in changes:
            file_ticket(options.folder, delivery.case)
            delivery.ack()  # Only now: if the program dies before this line, the change comes again.
            print(f"{delivery.case.id}: {delivery.change}", flush=True)


if __name__ == "__main__":
    main()
