"""Takes a ledger's account of events for the judge."""

from rollback_processors.storage.case_search import case_keys
from rollback_schemas import events
from rollback_schemas.listings import CaseFilter
from tests.simulation.history import (
    AGENT_SILENT,
    COMMANDED,
    GAVE_UP_ON_ACTION,
    GAVE_UP_ON_CHILD,
    GAVE_UP_ON_UNDO,
    JOINED,
    LET_GO,
    RECALLED,
    RESULT,
    REWOUND,
    SAW_CHANGE,
    Account,
    Said,
)


def open_cases(queries):
    return queries.cases([key[1:] for key in case_keys(queries, CaseFilter())])


def account_of(queries, rebuild, true_time):
    """`true_time` maps a position in the log to when it was written, on the clock of the true history."""
    account = Account()
    for row in queries.runs(limit=-1):
        account.runs[row.run_id] = str(row.status)
        for change in queries.timeline(row.run_id):
            position, time = change.position, true_time[change.position]
            if change.after.status != change.before.status:
                account.run_statuses.append(Said(time, row.run_id, str(change.after.status)))
            if change.after.phase == "completed":
                account.completed.add(row.run_id)
            if change.after.failed:
                account.failed_at.setdefault(row.run_id, time)
            account.said += [Said(time, f"{row.run_id}:{number}", word, position) for number, word in _words(change)]
            account.said += [Said(time, run_id, word, position) for run_id, word in _words_on_children(change)]
    account.open_cases = [case.id for case in open_cases(queries)]
    account.copies["the ledger"] = state_of(queries)
    rebuild()
    account.copies["a rebuild"] = state_of(queries)
    return account


def state_of(queries):
    """All that a store keeps, by run. Timers, arrival times and positions differ between copies."""
    select = queries.select
    names = [name for (name,) in select("SELECT name FROM pragma_table_info('steps')")]
    columns = ", ".join("wrote_at IS NULL" if name == "wrote_at" else name for name in names)
    return {
        row.run_id: {
            "run": row._replace(position=0),
            "steps": select(f"SELECT {columns} FROM steps WHERE run_id = ? ORDER BY number", row.run_id),
            "commands": select("SELECT number, id FROM commands WHERE run_id = ? ORDER BY number", row.run_id),
            "case feed": [
                entry[1:] for entry in select("SELECT * FROM case_feed WHERE run_id = ? ORDER BY 1, 2", row.run_id)
            ],
        }
        for row in queries.runs(limit=-1)
    }


def _words(change):
    if change.after.refusal is not None:
        return
    match change.event.data:
        case events.StepFinished(step=number):
            yield number, RESULT
        case events.CommandIssued(step=number, purpose="rollback"):
            yield number, COMMANDED
        case events.StepAbandoned(step=number, silent=silent):
            yield number, GAVE_UP_ON_ACTION
            if silent:
                yield number, AGENT_SILENT
        case events.CommandExpired(step=number) if change.before.steps[number].command.worker:
            yield number, GAVE_UP_ON_UNDO
        case events.UndoReported(step=number, outcome="timed_out"):
            yield number, GAVE_UP_ON_UNDO
        case events.UndoReported(step=number, before=before, after=after):
            if any(reading and reading.seen == "changed" for reading in (before, after)):
                yield number, SAW_CHANGE
        case events.Confirmation(step=number, seen="changed"):
            yield number, SAW_CHANGE
    for number in dict.fromkeys(change.after.touched):
        before, after = change.before.steps.get(number), change.after.steps[number]
        if before is None or before.status != after.status:
            yield number, str(after.status)
        if after.rewind != (before and before.rewind):
            yield number, REWOUND


def _words_on_children(change):
    before, after = change.before, change.after
    if after.refusal is not None:
        return
    match change.event.data:
        case events.ChildGivenUp(child=child_id):
            yield child_id, GAVE_UP_ON_CHILD
        case events.RunRecalled() if not before.failed:
            yield after.id, RECALLED
        case events.RollbackRequested() if before.failed:
            yield after.id, LET_GO
    for child in after.family.children_after():
        earlier = before.family.children.get(child.id)
        if earlier is None:
            yield child.id, JOINED
        if child.rewind != (earlier and earlier.rewind):
            yield child.id, REWOUND
