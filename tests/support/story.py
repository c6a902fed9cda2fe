"""Given, when, then for the pure core. Every call returns the whole, ordered list of what was decided."""

from itertools import count

from rollback_processors.core import Moment, RunState, decide, evolve
from rollback_schemas import events
from rollback_schemas.envelope import wrap

START = 1_800_000_000.0
FILE, EXTERNAL, SHIPMENT = "file_state", "stateful_external", "true_side_effect"


class Story:
    def __init__(self, **run):
        self.now = START
        self.deadlines_from = 0.0
        self.state = RunState("run")
        self.log = []
        self._ids = count()
        self.when(events.RunStarted(owner="agent", app="app", **run))

    def event(self, data, **envelope):
        return wrap(data, id=f"e{next(self._ids)}", source="test", run_id="run", time=self.now, **envelope)

    def fold(self, event):
        self.log.append((event, self.now))
        self.state = evolve(self.state, event, self.now)
        return self.state.refusal

    def when(self, data):
        self.refusal = self.fold(self.event(data))
        return self.decide()

    def plan(self):
        return decide(self.state, Moment(self.now, self.deadlines_from))

    def decide(self):
        decisions = self.plan().decisions
        for decision in decisions:
            assert self.fold(decision) is None
        return [_words(decision.data) for decision in decisions]

    def after(self, seconds):
        self.now += seconds
        return self.decide()

    def next_timer(self):
        self.now = self.plan().wake_at
        return self.decide()

    @property
    def elapsed(self):
        return round(self.now - START, 3)

    def step(self, reversibility, outcome="applied", *, terms=None, **intent):
        """Start the next step, and finish it unless `outcome` is None."""
        number = len(self.state.steps) + 1
        terms = events.Terms(**{"settle": 4, "poll_every": 4, "confirm_within": 100, **(terms or {})})
        details = {"step": number, "action": "act", "reversibility": reversibility, "terms": terms, **intent}
        decided = self.when(events.StepStarted(owner="agent", **details))
        return decided if outcome is None else decided + self.finish(number, outcome)

    def finish(self, number, outcome="applied", **details):
        return self.when(events.StepFinished(owner="agent", step=number, outcome=outcome, **details))

    def fail(self):
        return self.when(events.RunFailed(owner="agent", error="boom"))

    def command(self, number):
        return self.state.steps[number].command.id

    def next_command(self):
        """The commands that are open, or else those of the next timer."""
        commands = [step.command for step in self.state.steps.values() if step.command is not None]
        return [_words(command.order) for command in commands] or self.next_timer()

    def claim(self, number, worker="worker", lease=10, **details):
        answer = {"step": number, "command": self.command(number)}
        return self.when(events.CommandClaimed(**answer, worker=worker, lease=lease, **details))

    def undo(self, number, outcome="returned", before=None, after=None, **details):
        before, after = (events.Reading(seen=seen) if isinstance(seen, str) else seen for seen in (before, after))
        answer = {"step": number, "command": self.command(number), "before": before, "after": after}
        return self.when(events.UndoReported(outcome=outcome, **answer, **details))

    def read(self, number, seen, **details):
        return self.when(events.Confirmation(step=number, command=self.command(number), seen=seen, **details))

    def poll(self, number, seen):
        """Go to the next timer, which must issue one probe, and answer it."""
        assert self.next_timer() == [f"probe {number}"]
        return self.read(number, seen)

    def reverse_and_confirm(self, number):
        assert self.undo(number, before="applied", after="reversed") == []
        return self.poll(number, "reversed")

    def statuses(self):
        return [str(self.state.steps[number].status) for number in sorted(self.state.steps)]


def failed_with(*steps, **terms):
    """A story whose run has just failed after these applied steps."""
    story = Story()
    for reversibility in steps:
        story.step(reversibility, terms=terms)
    story.fail()
    return story


def _words(decision):
    match decision:
        case events.CommandIssued():
            return f"{decision.kind} {decision.step}"
        case events.Verdict():
            return f"{decision.reason or decision.status} {decision.step}"
        case events.RunExpired():
            return f"run expired: {decision.deadline}"
        case events.CommandExpired(excused=True):
            return f"excused {decision.step}"
    return f"{decision.TYPE.rpartition('.')[2]} {decision.step}"
