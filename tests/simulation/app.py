"""The app under test: an action for each way of undoing, and for each way of getting that wrong."""

from typing import NamedTuple

from rollback_ledger import EXTERNAL, Catalog, Seen, current_step

SETTLE = 2.0
"""Also the oldest state that a read can show, which is the least that the promise asks of a tag."""
TIMEOUT = 4.0
GRANTED = "granted"


class Who(NamedTuple):
    """Whom a call of the world is for. It serves the true history, and no real handler would need it."""

    step: str
    action: str


def _who(step):
    # Past the ledger's tracking of what a handler reads.
    return Who(object.__getattribute__(step, "id"), object.__getattribute__(step, "action"))


def seen(value, applied=GRANTED, gone=None):
    return {gone: Seen.REVERSED, applied: Seen.APPLIED}.get(value, Seen.CHANGED)


def _by_key(step):
    return step.args["key"]


def _by_wrong_key(step):
    return step.args["key"].upper()


def _by_result(step):
    return str(step.result)


def _by_result_if_known(step):
    return _by_key(step) if step.in_doubt else step.result


def look_up(command):
    """The key that the outside poller reads for a command."""
    return {"invite_polled": _by_wrong_key, "open_ticket_polled": _by_result}.get(command.action, _by_key)(command)


class App:
    """Each action takes the key that it writes, and a value that some ignore."""

    def __init__(self, world, watch_for):
        self.catalog = Catalog("simulated")
        self.actions = {}
        self._world = world
        self._terms = {"resource": lambda key: key, "timeout": TIMEOUT, "attempts": 3, "confirm_within": 30}
        self._remote = {**self._terms, "settle": SETTLE, "watch_for": watch_for}

        self._files()
        self._side_effect()
        self._async_actions()
        self._switch("grant")
        self._switch("revoke", applied=None, gone=GRANTED)
        self._switch("enrol", polled=True)
        self._switch("invite", _by_wrong_key, blind=True)
        self._switch("invite_polled", _by_wrong_key, polled=True, blind=True)
        self._switch("open_ticket", _by_result, creates=True, needs_result=True)
        self._switch("open_ticket_polled", _by_result, creates=True, polled=True, needs_result=True)
        self._switch("open_ticket_carefully", _by_result_if_known, creates=True)
        self._setting("configure")
        self._setting("adjust", learns_effect=True)
        self._setting("tune", independent=True)
        self._switch("assign", independent=True)

    def _act(self, key, value, **traits):
        self._world.act(_who(current_step()), key, value, **traits)

    def _add(self, action):
        self.actions[action.__name__] = action

    def _files(self):
        world = self._world

        @self._add
        @self.catalog.file_state(
            undo=lambda step: world.undo(_who(step), _by_key(step), None, local=True, checked=False), **self._terms
        )
        def append_line(key, value):
            self._act(key, value, local=True, readable=False)

        @self._add
        @self.catalog.file_state(
            snapshot=lambda step: world.read(_who(step), _by_key(step), local=True),
            restore=lambda step: world.undo(_who(step), _by_key(step), step.before, local=True),
            **self._terms,
        )
        def write_file(key, value):
            self._act(key, value, local=True)

    def _side_effect(self):
        @self._add
        @self.catalog.true_side_effect(next_steps=["Intercept it."], timeout=TIMEOUT, respond_within=20)
        def ship(key, value):
            self._act(key, value, undoable=False)

    def _switch(self, name, find=_by_key, *, applied=GRANTED, gone=None, polled=False, creates=False, **traits):
        """With a reverse and a probe, which `find` the key."""
        world = self._world

        def probe(step):
            return seen(world.read(_who(step), find(step)), applied, gone)

        def action(key, value):
            self._act(key, applied, **traits)
            return key

        self._external(
            name,
            action,
            traits,
            reverse=lambda step: world.undo(_who(step), find(step), gone),
            probe=EXTERNAL if polled else probe,
            creates=creates,
        )

    def _setting(self, name, **traits):
        """With a snapshot and a restore."""
        world = self._world
        self._external(
            name,
            lambda key, value: self._act(key, value, **traits),
            traits,
            snapshot=lambda step: world.read(_who(step), _by_key(step)),
            restore=lambda step: world.undo(_who(step), _by_key(step), step.before),
            expect=None if traits.get("learns_effect") else lambda step: step.args["value"],
        )

    def _external(self, name, action, traits, **options):
        if traits.get("independent"):
            options["independent"] = True
        self.actions[name] = self.catalog.stateful_external(name=name, **options, **self._remote)(action)

    def _async_actions(self):
        """Their handlers are all async, so a worker runs them on its loop. A sync `expect` goes to a thread."""
        world = self._world

        async def read(step):
            return await world.read_async(_who(step), _by_key(step))

        async def probe(step):
            return seen(await read(step))

        async def reverse(step):
            await world.undo_async(_who(step), _by_key(step), None)

        async def restore(step):
            await world.undo_async(_who(step), _by_key(step), step.before)

        @self._add
        @self.catalog.stateful_external(reverse=reverse, probe=probe, **self._remote)
        async def grant_async(key, value):
            await world.act_async(_who(current_step()), key, GRANTED)

        @self._add
        @self.catalog.stateful_external(
            snapshot=read, restore=restore, expect=lambda step: step.args["value"], **self._remote
        )
        async def configure_async(key, value):
            await world.act_async(_who(current_step()), key, value)
