"""The options by which commands pick cases."""

import functools
import inspect
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from rollback_ledger.cli.filters import App, Label, Search, Since, Until
from rollback_schemas.cases import Case
from rollback_schemas.limits import check_name
from rollback_schemas.listings import CaseFilter, Showing
from rollback_schemas.vocabulary import CaseReason

if TYPE_CHECKING:
    from rollback_ledger.reaching.client import Client

_Command = Callable[..., None]


class Filters(NamedTuple):
    status: Annotated[Showing | None, typer.Option(case_sensitive=False, help="Open includes claimed.")] = None
    app: App = None
    action: Annotated[str | None, typer.Option(help="Only this action's cases.")] = None
    case_reason: CaseReason | None = None
    run: Annotated[str | None, typer.Option(help="Only this run's cases.")] = None
    claimed_by: Annotated[str | None, typer.Option(metavar="NAME", help="Only those this person claimed.")] = None
    overdue: Annotated[bool, typer.Option("--overdue", help="Only open cases past their due time.")] = False
    label: Label = None
    search: Search = None
    since: Since = None
    until: Until = None

    @property
    def is_empty(self) -> bool:
        return self._replace(label=self.label or None) == Filters()

    def cases(self, client: "Client", limit: int | None, default: Showing = Showing.OPEN) -> list[Case]:
        """It says on standard error how the times were read."""
        from rollback_ledger.searching.asking import read_search

        names = {"--app": self.app, "--action": self.action, "--run": self.run, "--claimed-by": self.claimed_by}
        for option, name in names.items():
            if name is not None:
                check_name(name, f"value of {option}")
        asked = read_search(labels=self.label, search=self.search, since=self.since, until=self.until)
        if asked.reading:
            typer.echo(asked.reading, err=True)
        due_before = time.time() if self.overdue else None
        wanted = CaseFilter(
            self.status or default, self.app, self.action, self.case_reason, self.run, self.claimed_by, due_before
        )
        return [as_of_now(case) for case in client.cases(wanted, limit, asked.wanted)]


def takes_filters(*, has_own_reason: bool = False) -> Callable[[_Command], _Command]:
    """Gives a command an option for each field of `Filters`, and hands them to it as its `filters`."""
    flags = ["--case-reason"] if has_own_reason else ["--reason", "--case-reason"]
    reason = Annotated[CaseReason | None, typer.Option(*flags, case_sensitive=False, help="Only for this reason.")]
    options = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=Filters._field_defaults[name], annotation=kind)
        for name, kind in {**Filters.__annotations__, "case_reason": reason}.items()
    ]

    def decorate(command: _Command) -> _Command:
        @functools.wraps(command)
        def with_filters(**given: Any) -> None:
            command(filters=Filters(*(given.pop(name) for name in Filters._fields)), **given)

        own = [each for each in inspect.signature(command).parameters.values() if each.name != "filters"]
        with_filters.__dict__["__signature__"] = inspect.Signature([*own, *options])
        with_filters.__annotations__ = {each.name: each.annotation for each in [*own, *options]}
        return with_filters

    return decorate


def as_of_now(case: Case) -> Case:
    """The ledger marks a case overdue only while a processor runs, and none may be running."""
    late = case.outcome is None and case.due_at.timestamp() <= time.time()
    return case.model_copy(update={"overdue": True}) if late else case
