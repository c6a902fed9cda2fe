"""Properties of `decide` and `evolve` alone, over any order of answers, silences and requests."""

from itertools import count

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rollback_processors.core import Moment, RunState, decide, evolve
from rollback_processors.core.run.state import NEVER, replace
from rollback_processors.views import report_of
from rollback_schemas import events
from rollback_schemas.envelope import wrap

WAYS = [
    ("stateful_external", "probe"),
    ("stateful_external", "external"),
    ("file_state", "undo"),
    ("file_state", "snapshot"),
    ("true_side_effect", "none"),
]
SEEN = st.sampled_from(["reversed", "reversed", "reversed", "applied", "changed", "unknown"])
OUTCOME = st.sampled_from(["returned", "returned", "raised", "timed_out", "skipped", "postponed", "conflict"])
FINISH = st.sampled_from(["applied", "in_doubt", "not_applied"])
NUMBER = st.integers(1, 3)

STEPS = st.lists(
    st.tuples(st.sampled_from(WAYS), st.sampled_from([0, 1, 5]), st.sampled_from([None, "shared"]), st.none() | FINISH),
    min_size=1,
    max_size=3,
)
ANSWER = st.tuples(st.just("answer"), OUTCOME, SEEN, SEEN)
MOVES = st.lists(
    st.one_of(
        ANSWER,
        st.tuples(st.just("keep_answering"), SEEN, st.integers(1, 6)),
        st.tuples(st.just("wait"), st.floats(0, 40)),
        st.tuples(st.just("claim")),
        st.tuples(st.just("finish"), NUMBER, FINISH),
        st.tuples(st.just("ask"), NUMBER, st.sampled_from([events.CaseRetried, events.CheckRequested])),
    ),
    min_size=4,
    max_size=25,
)


def for_any_walk(test):
    options = settings(max_examples=100, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
    return options(given(walk=st.builds(Walk, STEPS, MOVES))(test))


class Walk:
    """A failed run, moved along by a list of moves, with a processor that decides after each."""

    def __init__(self, steps, moves):
        self.run, self.now, self.wake_at = RunState("run"), 1000.0, NEVER
        self.log, self.rests = [], []
        self._ids = count()
        self.say(events.RunStarted(owner="me", app="app"))
        for number, ((reversibility, method), settle, resource, outcome) in enumerate(steps, start=1):
            terms = events.Terms(settle=settle, confirm_within=20, attempts=2, timeout=3, respond_within=60)
            tag = {"reversibility": reversibility, "method": method, "terms": terms, "resource": resource}
            self.say(events.StepStarted(owner="me", step=number, action="act", **tag))
            if outcome is not None:
                self.finish(number, outcome)
        self.say(events.RunFailed(owner="me"))
        for name, *arguments in moves:
            getattr(self, name)(*arguments)

    def say(self, data):
        self._fold(wrap(data, id=f"e{next(self._ids)}", source="test", run_id="run", time=self.now))
        self.wait(0)

    def wait(self, seconds):
        self.now += seconds
        plan = decide(self.run, Moment(self.now))
        for decision in plan.decisions:
            self._fold(decision)
        self.wake_at = plan.wake_at
        self.rests.append((self.run, self.now, plan))

    def finish(self, number, outcome):
        self.say(events.StepFinished(owner="me", step=number, outcome=outcome))

    def ask(self, number, request):
        self.say(request(step=number, by="someone"))

    def claim(self):
        for step in self._commanded():
            self.say(events.CommandClaimed(step=step.number, command=step.command.id, worker="worker", lease=5))

    def answer(self, outcome, before, after):
        if not self._commanded() and self.wake_at != NEVER:
            self.wait(self.wake_at - self.now)
        for step in self._commanded():
            about = {"step": step.number, "command": step.command.id}
            if step.command.order.kind == "probe":
                self.say(events.Confirmation(**about, seen=after))
            else:
                reads = {"before": events.Reading(seen=before), "after": events.Reading(seen=after)}
                self.say(events.UndoReported(**about, outcome=outcome, **reads))

    def keep_answering(self, seen, times):
        for _ in range(times):
            self.answer("returned", "applied", seen)

    def _commanded(self):
        return [step for step in self.run.steps.values() if step.command is not None][-1:]

    def _fold(self, event):
        before, self.run = self.run, evolve(self.run, event, self.now)
        self.log.append((self.now, event, before, self.run))


def substance(run):
    return replace(run, head="", refusal=None, touched=())


@for_any_walk
def test_once_its_decisions_are_folded_nothing_is_due_before_the_timer(walk):
    for run, now, plan in walk.rests:
        assert plan.wake_at > now
        assert plan.states[-1:] in ((), (run,))
        for later in (now, (now + min(plan.wake_at, now + 1e6)) / 2):
            assert later >= plan.wake_at or decide(run, Moment(later)).decisions == ()


@for_any_walk
def test_a_decision_or_an_answer_that_comes_again_changes_nothing(walk):
    for _, event, _, after in walk.log:
        if isinstance(event.data, (*events.DECISIONS, events.UndoReported, events.Confirmation)):
            for run in (after, walk.run):
                again = evolve(run, event, walk.now)
                assert again.refusal is not None and substance(again) == substance(run)


@for_any_walk
def test_a_zombies_decisions_change_nothing(walk):
    for _, _, stale, after in walk.log:
        for decision in decide(stale, Moment(walk.now + 100)).decisions:
            again = evolve(after, decision, walk.now)
            assert (again.head, substance(again)) == (after.head, substance(after))


@for_any_walk
def test_a_rebuild_at_any_later_time_gives_the_same_report(walk):
    run = RunState("run")
    for _, event, _, _ in walk.log:
        run = evolve(run, event, walk.now + 1e6)
    assert report_of(run) == report_of(walk.run)


@for_any_walk
def test_a_run_ends_even_if_nobody_ever_answers_again(walk):
    for _ in range(200):
        if walk.wake_at != NEVER:
            walk.wait(walk.wake_at - walk.now)
    assert (walk.wake_at, walk.run.status.settled) == (NEVER, True)


@for_any_walk
def test_reversed_needs_an_unbroken_series_after_a_call_that_spans_settle(walk):
    series, asked_at = {}, {}
    for now, event, before, after in walk.log:
        number = getattr(event.data, "step", None)
        if after.refusal is not None or number is None or after.steps[number].reversibility != "stateful_external":
            continue
        reads = []
        match event.data:
            case events.StepFinished():
                series.pop(number, None)  # What came before the action's own end proves nothing.
            case events.CommandIssued():
                asked_at[number] = now
            case events.UndoReported(outcome="returned" | "raised" | "timed_out", after=reading):
                series[number], reads = [], [reading.seen]
            case events.CommandExpired() if before.steps[number].command.worker:
                series[number] = []
            case events.CommandExpired():
                reads = ["unknown"]
            case events.UndoReported(before=reading) | (events.Confirmation() as reading):
                reads = [reading.seen]
            case events.Verdict(status="reversed"):
                settle, (first_answered_at, *_) = after.steps[number].terms.settle, series[number]
                assert settle == 0 or asked_at[number] >= first_answered_at + settle
        for seen in reads if number in series else ():
            series[number] = [*series[number], now] if seen == "reversed" else []
