"""The examples in examples/services, with a note of each process in which a `Ledger` opens or closes."""

import os
from importlib import import_module
from pathlib import Path

from rollback_ledger.runtime import Runtime


def _note_after(method, word):
    def noting(*arguments, **options):
        method(*arguments, **options)
        Path(f"{word}-{os.getpid()}").touch()

    return noting


Runtime.__init__ = _note_after(Runtime.__init__, "opened")
Runtime.close = _note_after(Runtime.close, "closed")

example = import_module(os.environ["EXAMPLE"])
app = example.app

if os.environ["OPENS"] != "after the fork":
    example.ledger.__enter__()

if example.__name__ == "tasks":
    queue = dict.fromkeys(["data_folder_in", "data_folder_out", "control_folder"], "queue")
    app.conf.update(broker_url="filesystem://", broker_transport_options=queue | {"polling_interval": 0.1})
    if os.environ["OPENS"] == "at import":
        example.signals.worker_process_init.disconnect(example.open_ledger)
