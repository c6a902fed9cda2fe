"""Declares a resource's actions on a catalog."""

from collections.abc import Mapping
from dataclasses import replace
from inspect import Parameter
from typing import Any

from rollback_ledger.connectors.http.change import Change
from rollback_ledger.connectors.http.creating import CreationByPost, CreationByPut, DrilledCreationByPost
from rollback_ledger.connectors.http.declaration import BY_HAND, Declaration
from rollback_ledger.connectors.http.deleting import Deletion, delete_for_good, what_would_be_lost
from rollback_ledger.connectors.http.errors import as_action, as_handler
from rollback_ledger.connectors.http.formats import Raw
from rollback_ledger.connectors.http.functions import Function, fitted, function_of, parameter
from rollback_ledger.connectors.http.records import Record
from rollback_ledger.connectors.http.states import NOTES
from rollback_ledger.connectors.http.updating import ContentUpdate, RecordUpdate
from rollback_producers.action import Action
from rollback_producers.declaration import build_action
from rollback_producers.run import ACTION_ATTRIBUTE, current_run
from rollback_producers.step import Step, current_step
from rollback_schemas.vocabulary import Reversibility

_FOR_EVERY_CLASS = ("timeout", "respond_within", "owner", "rationale", "review_every")
_SERVER_FIELDS = "If it differs only in fields that the server sets itself, name those in the resource's `ignore=`."
_EARLIER_CONTENT = "The earlier content is in `before` of the event that started the step, which `export` writes out."
_SOFT_DELETES = "If the server only marks a record as deleted, declare `gone_if=` on the resource."


class Actions:
    """`declared` are for the catalog, and the three functions for the user."""

    def __init__(self, declaration: Declaration, name: str, options: Mapping[str, Any]) -> None:
        self.declared: list[Action] = []
        self._declaration = declaration
        self._name = name
        self._options = options
        self._path = declaration.template.path
        self._is_async = declaration.remote.transport.is_async
        self._is_raw = isinstance(declaration.remote.format, Raw)
        self._ids = [parameter(one, str | int) for one in declaration.template.names]
        self._body = (
            [parameter("body", str | bytes), parameter("content_type", str | None, None)]
            if self._is_raw
            else [parameter("body", dict[str, Any])]
        )
        self.create, self.update, self.delete = self._create(), self._update(), self._delete()

    def _create(self) -> Function:
        is_posted = self._declaration.methods.create == "POST"
        parameters = [*(self._ids[:-1] if is_posted else self._ids), *self._body]
        description = f"Create {self._path}" + (", and return its new id." if is_posted else ", which must be new.")
        look = f"Look for it at {self._shown_path(is_posted)}. If it is there and it is ours, delete it."
        next_steps = [look] if self._is_raw else [look, "It was created from {args[body]}.", _SOFT_DELETES]
        action = self._undoable("create", CreationByPost if is_posted else CreationByPut, parameters, next_steps)
        drilled = replace(action, snapshot=self._snapshot(DrilledCreationByPost)) if is_posted else action
        return self._offered("create", description, parameters, action, drilled)

    def _update(self) -> Function:
        parameters = [*self._ids, *self._body]
        is_patched = self._declaration.methods.update == "PATCH"
        description = f"Change the given fields of {self._path}." if is_patched else f"Replace all of {self._path}."
        look = f"See how {self._shown_path()} stands now, and put back what is ours."
        earlier = "The fields that it wrote were {result[receipt][replaced]}."
        next_steps = [look, _EARLIER_CONTENT] if self._is_raw else [look, earlier, _SERVER_FIELDS]
        kind = ContentUpdate if self._is_raw else RecordUpdate
        action = self._undoable("update", kind, parameters, next_steps)
        return self._offered("update", description, parameters, action, action)

    def _delete(self) -> Function:
        """Which class a call has depends on what is there, so that is read before its step begins."""
        declaration, for_good = self._declaration, self._for_good()
        usual = for_good
        if declaration.methods.undo_delete != BY_HAND:
            look = f"See how {self._shown_path()} stands now, and create it again if it should be back."
            next_steps = (
                [look, _EARLIER_CONTENT]
                if self._is_raw
                else [look, "It held {result[record]}.", _SERVER_FIELDS, _SOFT_DELETES]
            )
            usual = self._undoable("delete", Deletion, self._ids, next_steps)

        async def delete(ids: dict[str, Any]) -> Any:
            run = current_run(usual)
            with as_action():
                held = await what_would_be_lost(declaration, ids)
            action, args = (usual, ids) if held is None else (for_good, ids | {"held": held})
            return await run.perform_async(action, (), args) if self._is_async else run.perform(action, (), args)

        description = f"Delete {self._path}." + (" This cannot be undone." if usual is for_good else "")
        function = self._function("delete", delete, self._ids, description)
        setattr(function, ACTION_ATTRIBUTE, usual)
        return function

    def _for_good(self) -> Action:
        async def delete(args: dict[str, Any]) -> Record:
            with as_action():
                return await delete_for_good(self._declaration, args, args["held"])

        options = {name: value for name, value in self._options.items() if name in _FOR_EVERY_CLASS}
        options["next_steps"] = [
            f"{self._shown_path()} was deleted, and no call can bring it back as it was. {{args[held][why]}}",
            "If it is needed, create it again by hand. It held {args[held][record]}.",
            "The step's argument `held` has all that was read, with any content and what was listed under it. "
            "If the call was deferred, see its result.",
        ]
        function = self._function("delete_for_good", delete, [*self._ids, parameter("held", Any, None)])
        self.declared.append(build_action(function, Reversibility.TRUE_SIDE_EFFECT, options))
        return self.declared[-1]

    def _undoable(self, verb: str, kind: type[Change], parameters: list[Parameter], next_steps: list[str]) -> Action:
        declaration = self._declaration

        async def make(args: dict[str, Any]) -> Record:
            with as_action():
                return await kind(declaration, current_step(), is_undo=False).make(args)

        async def expect(step: Step) -> Record:
            return kind(declaration, step, is_undo=True).expected()

        async def restore(step: Step) -> None:
            with as_handler():
                await kind(declaration, step, is_undo=True).undo()

        def resource(**args: Any) -> str | None:
            """This runs before anything is recorded, so a bad id or body stops the call here."""
            if "body" in args:
                declaration.remote.format.fields_sent(args)
            if kind is CreationByPost:
                declaration.template.collection_url(args)
                return None
            return declaration.remote.transport.public(declaration.template.url(args))

        options = {
            **self._options,
            "snapshot": self._snapshot(kind),
            "expect": fitted(expect, is_async=self._is_async),
            "restore": fitted(restore, is_async=self._is_async),
            "resource": resource,
            "ignore": [*declaration.remote.ignore, NOTES],
            "require_snapshot": True,
            "next_steps": next_steps,
        }
        action = build_action(self._function(verb, make, parameters), Reversibility.STATEFUL_EXTERNAL, options)
        self.declared.append(replace(action, changed_something=lambda result: bool(result["changed"])))
        return self.declared[-1]

    def _snapshot(self, kind: type[Change]) -> Function:
        async def snapshot(step: Step) -> Record:
            if step.before is None:
                with as_action():
                    return await kind(self._declaration, step, is_undo=False).snapshot_before()
            with as_handler():
                return await kind(self._declaration, step, is_undo=True).snapshot()

        return fitted(snapshot, is_async=self._is_async)

    def _offered(
        self, verb: str, description: str, parameters: list[Parameter], action: Action, drilled: Action
    ) -> Function:
        async def perform(args: dict[str, Any]) -> Any:
            run = current_run(action)
            return await run.perform_async(action, (), args) if self._is_async else run.perform(action, (), args)

        function = self._function(verb, perform, parameters, description)
        setattr(function, ACTION_ATTRIBUTE, drilled)
        return function

    def _function(self, verb: str, work: Any, parameters: list[Parameter], description: str = "") -> Function:
        return function_of(work, f"{self._name}_{verb}", description, parameters, is_async=self._is_async)

    def _shown_path(self, is_posted: bool = False) -> str:
        """As a template for `next_steps`."""
        *parents, last = self._declaration.template.names
        ids = {name: f"{{args[{name}]}}" for name in parents} | {
            last: "{result[id]}" if is_posted else f"{{args[{last}]}}"
        }
        return self._path.replace(":path}", "}").format_map(ids)
