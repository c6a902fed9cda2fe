def verdicts(ledger, run):
    """With no timeout, since on a virtual clock the default timing takes hours."""
    return [f"{step.status}/{step.reason}" if step.reason else step.status for step in ledger.wait(run.id).steps]


def included(group):
    return {"@odata.type": "#microsoft.graph.groupAssignmentTarget", "groupId": group}


def excluded(group):
    return {"@odata.type": "#microsoft.graph.exclusionGroupAssignmentTarget", "groupId": group}
