"""The actions that web.py and tasks.py share. The booking system here is a folder with a file for each seat."""

from pathlib import Path
from urllib.parse import quote

from rollback_ledger import Catalog, NotApplied, Seen, Step

actions = Catalog("seats")


class PaymentDeclined(Exception):
    pass


def _booking(seat: str) -> Path:
    return Path("seats") / f"{quote(seat, safe='')}.booked"


def free_seat(step: Step) -> None:
    _booking(step.args["seat"]).unlink(missing_ok=True)


def read_seat(step: Step) -> Seen:
    return Seen.APPLIED if _booking(step.args["seat"]).exists() else Seen.REVERSED


@actions.stateful_external(reverse=free_seat, probe=read_seat, settle=1)
def reserve_seat(seat: str) -> None:
    _booking(seat).parent.mkdir(exist_ok=True)
    try:
        _booking(seat).touch(exist_ok=False)
    except FileExistsError:
        raise NotApplied(f"Seat {seat} is taken.") from None  # So that the rollback leaves the other booking alone.


def book(seat: str, card: str) -> None:
    reserve_seat(seat)
    if card == "expired":
        raise PaymentDeclined("The card has expired.")
