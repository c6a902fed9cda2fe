"""Runs with parts and children, for the API and the console."""

from rollback_ledger import Ledger
from tests.support.notes import Notes, failed_attempt


def hire(ledger, app, url):
    """A completed run with nested attempts, two usable savepoints, a child of another app and an independent run."""
    other = Notes("facilities", app)
    with ledger.run("hire") as run:
        app.write("account")
        with run.attempt():
            with failed_attempt(run):
                app.write("vendor a")
            app.write("vendor b")
        run.savepoint("ordered")
        with Ledger(other.catalog, url, worker=False) as theirs, theirs.run("desk", parent=run.handle) as desk:
            other.write("their secret")
            with ledger.run("chair", parent=desk.handle):
                app.write("chair")
        run.savepoint("seated")
        app.write("badge")
        with ledger.run("metrics"):
            pass
    return other
