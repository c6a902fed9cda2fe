"""Celery with its default prefork pool: celery --app tasks worker --concurrency 2"""

import sys
from contextlib import ExitStack

from celery import Celery, signals
from seats import actions, book

from rollback_ledger import Ledger, LedgerError

app = Celery("tasks")
app.conf.worker_proc_alive_timeout = 30  # Celery's 4 s are too few to wait for a server that is restarting.

ledger = Ledger(actions, drain=20)  # Not open yet, so it can be forked.
opened = ExitStack()


@signals.worker_process_init.connect
def open_ledger(**_: object) -> None:
    try:
        opened.enter_context(ledger)
    except LedgerError as error:
        # Celery would log an exception and keep the process, whose every task would fail. This way it starts another.
        print(error, file=sys.stderr)
        sys.exit(1)


@signals.worker_process_shutdown.connect
def close_ledger(**_: object) -> None:
    opened.close()


@app.task
def book_seat(seat: str, card: str) -> str:
    with ledger.run() as run:
        book(seat, card)
    return run.id
