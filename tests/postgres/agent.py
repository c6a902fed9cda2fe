"""An agent that is killed just before or just after its commit: `python agent.py DSN LEDGER before|after`."""

import os
import signal
import sys

import psycopg

from rollback_ledger import Catalog, Ledger
from rollback_ledger.connectors.postgres import PostgresActions

dsn, url, moment = sys.argv[1:]
actions = Catalog("shop")
sql = PostgresActions(actions, dsn)
commit = psycopg.Connection.commit


def commit_and_die(connection):
    if moment == "after":
        commit(connection)
    os.kill(os.getpid(), signal.SIGKILL)


psycopg.Connection.commit = commit_and_die
with Ledger(actions, url, worker=False, lease=1) as ledger, ledger.run("killed"):
    sql.execute("delete from customers where id = 1")
