"""A catalog for workers and pollers in processes of their own. The outside world is the working folder."""

from pathlib import Path

from rollback_ledger import Catalog, Seen

actions = Catalog("fleet")


def remove(step):
    Path(step.args["name"]).unlink(missing_ok=True)


def look(step):
    return Seen.APPLIED if Path(step.args["name"]).exists() else Seen.REVERSED


@actions.file_state(undo=remove)
def write(name: str) -> None:
    Path(name).touch()


@actions.stateful_external(reverse=remove, probe=look, settle=0.1)
def assign(name: str) -> None:
    Path(name).touch()


@actions.true_side_effect(next_steps=["Call it back."])
def ship() -> None:
    pass


def provision(name):
    write(f"{name}.written")
    assign(f"{name}.assigned")
    ship()
