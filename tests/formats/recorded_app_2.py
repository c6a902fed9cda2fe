"""The app whose ledger is kept in `v2`: that of format 1, and what format 2 added to it."""

from dataclasses import dataclass
from pathlib import Path

from rollback_ledger import Catalog
from rollback_ledger.connectors.files import FileActions
from rollback_ledger.connectors.workspace import Workspace

RECORDED_IN = "/srv/helpdesk"


@dataclass(frozen=True)
class Seat:
    row: int
    letter: str


class App:
    def __init__(self, folder=RECORDED_IN):
        self.catalog = catalog = Catalog("recorded")
        self.files = FileActions(catalog)
        self.workspace = Workspace(catalog, Path(folder, "project"))
        self.seats = {}

        def restore(step):
            self.seats[step.args["seat"]] = step.before["holder"]

        def read(step):
            return {"holder": self.seats.get(step.args["seat"]), "read_at": id(step)}

        @catalog.stateful_external(snapshot=read, restore=restore, ignore=["read_at"], settle=0, independent=True)
        def book(seat: Seat, holder: str) -> None:
            self.seats[seat] = holder

        @catalog.true_side_effect(next_steps=["Write to {args[to]} again."])
        def mail(to: str) -> None:
            pass

        self.book, self.mail = book, mail


actions = App(".").catalog
