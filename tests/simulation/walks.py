"""Runs that the core alone is walked through, by any order of answers, silences and requests."""

from itertools import count

from hypothesis import strategies as st

from rollback_processors.core import Moment, RunState, decide, evolve
from rollback_processors.core.run.state import NEVER
from rollback_schemas import events
from rollback_schemas.envelope import wrap
from rollback_schemas.handles import Handle
from rollback_schemas.vocabulary import RunStatus

WAYS = [
    ("stateful_external", "probe"),
    ("stateful_external", "external"),
    ("file_state", "undo"),
    ("file_state", "snapshot"),
    ("true_side_effect", "none"),
]
READINGS = ["reversed", "reversed", "reversed", "applied", "changed", "unknown"]
ANSWERS = ["returned", "returned", "raised", "timed_out", "skipped", "postponed", "conflict"]
OUTCOMES = ["applied", "in_doubt", "not_applied"]
SEEN, OUTCOME, FINISH = map(st.sampled_from, (READINGS, ANSWERS, OUTCOMES))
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


class Walk:
    """A failed run, moved along by a list of moves, with a processor that decides after each."""

    def __init__(self, steps, moves):
        self._begin()
        for number, step in enumerate(steps, start=1):
            self._start(number, *step)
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

    def fall_silent(self):
        for _ in range(200):
            if self.wake_at != NEVER:
                self.wait(self.wake_at - self.now)

    def _begin(self, **start):
        self.run, self.now, self.wake_at = RunState("run"), 1000.0, NEVER
        self.log, self.rests = [], []
        self._ids = count()
        self.say(events.RunStarted(owner="me", app="app", **start))

    def _start(self, number, way, settle, resource, outcome, **intent):
        terms = events.Terms(settle=settle, confirm_within=20, attempts=2, timeout=3, respond_within=60)
        tag = {"reversibility": way[0], "method": way[1], "terms": terms, "resource": resource}
        self.say(events.StepStarted(owner="me", step=number, action="act", **tag, **intent))
        if outcome is not None:
            self.finish(number, outcome)

    def _commanded(self):
        return [step for step in self.run.steps.values() if step.command is not None][-1:]

    def _fold(self, event):
        before, self.run = self.run, evolve(self.run, event, self.now)
        self.log.append((self.now, event, before, self.run))


class DividedWalk(Walk):
    """A run with parts and children, which may be a child itself. Its kin may tell it anything, in any order."""

    def __init__(self, is_a_child, moves):
        self._begin(parent=str(Handle("parent").signed_by("its owner")) if is_a_child else None)
        self._handles = {}
        for name, *arguments in moves:
            getattr(self, name)(*arguments)

    def step(self, way, attempt, conditional):
        self._start(self.run.last_number + 1, *way, attempt=self._attempt(attempt), conditional=conditional)

    def hold_back(self, attempt):
        about = {"step": self.run.last_number + 1, "attempt": self._attempt(attempt)}
        self.say(events.StepDeferred(owner="me", action="act", reversibility="true_side_effect", **about))

    def attempt(self, within):
        number = len(self.run.parts.attempts) + 1
        self.say(events.AttemptStarted(owner="me", attempt=number, within=self._attempt(within)))

    def savepoint(self, name, attempt):
        self.say(events.SavepointSet(owner="me", name=name, attempt=self._attempt(attempt)))

    def rewind(self, to, attempt):
        if self.run.phase == "completed":
            self.say(events.RewindRequested(to=to or "a", by="someone"))
        elif to or self._attempt(attempt):
            self.say(events.RewindStarted(owner="me", to=to, attempt=self._attempt(attempt)))

    def join(self, child, attempt):
        self.say(events.ChildJoined(handle=self._handle(child, attempt), child=child, app="app"))

    def report(self, child, status, revision):
        standing = {"status": status, "failed": status not in ("running", "completed"), "revision": revision}
        who = {"handle": self._handle(child, 0), "child": child, "app": "app", "has_acted": True}
        self.say(events.ChildReported(**who, **standing))

    def recall(self, undo):
        self.say(events.RunRecalled(parent="parent", undo=undo))

    def end(self, how):
        self.say(how(owner="me"))

    def fall_silent(self):
        """A child that has answered ends by deadlines of its own."""
        for child in self.run.family.children_after():
            if child.failed and not child.status.settled:
                self.report(child.id, "rolled_back", child.revision + 1)
        super().fall_silent()

    def _attempt(self, choice):
        """0 is outside any, and the others count back from the latest."""
        return max(0, len(self.run.parts.attempts) + 1 - choice) * bool(choice) or None

    def _handle(self, child, attempt):
        parts, depth = self.run.parts, self.run.family.depth
        handle = Handle("run", depth, self._attempt(attempt) or 0, len(parts.savepoints), len(parts.rewinds))
        return self._handles.setdefault(child, str(handle.signed_by("me")))


def divided_walk(random):
    """Seeded, since few of Hypothesis's short lists would build a part before they rewind one."""
    choice = random.choice

    def attempt():
        return choice([0, 1, 1, 2])

    def step():
        way = choice(WAYS), choice([0, 1, 5]), choice([None, "shared"]), choice([None, *OUTCOMES, "applied", "applied"])
        return "step", way, attempt(), random.random() < 0.8

    building = [
        *[step] * 4,
        *[lambda: ("attempt", attempt())] * 2,
        lambda: ("hold_back", attempt()),
        lambda: ("savepoint", choice("ab"), attempt()),
        lambda: ("join", choice("xy"), attempt()),
    ]
    undoing = [
        *[lambda: ("rewind", choice([None, None, "a", "b"]), attempt())] * 4,
        *[lambda: ("keep_answering", choice(READINGS), random.randint(1, 4))] * 3,
        *[lambda: ("report", choice("xy"), choice(list(RunStatus)), random.randint(1, 5))] * 2,
        lambda: ("answer", choice(ANSWERS), choice(READINGS), choice(READINGS)),
        lambda: ("wait", random.uniform(0, 8)),
        lambda: ("claim",),
        lambda: ("finish", random.randint(1, 4), choice(OUTCOMES)),
        lambda: ("ask", random.randint(1, 4), choice([events.CaseRetried, events.CheckRequested])),
        lambda: choice([("recall", choice([False, True])), ("end", choice([events.RunCompleted, events.RunFailed]))]),
    ]
    moves = [choice(building)() for _ in range(6)] + [choice(building + undoing * 2)() for _ in range(20)]
    return DividedWalk(random.random() < 0.4, moves)
