"""A look into the store behind a `Ledger` or a client, which for a thin one is its server's."""

SERVED = {}
"""The logs of this process's servers, by address."""


def log_of(holder):
    log = holder._runtime.log if hasattr(holder, "_runtime") else holder.log
    return SERVED.get(log.url, log)


def queries_of(holder):
    log_of(holder).sync()
    return log_of(holder).queries


def state_of(holder, run_id):
    return queries_of(holder).state(run_id)
