"""The subcommands of `cases` that act on one case, or on many."""

from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from rollback_ledger.cli.case_filters import Filters, as_of_now, takes_filters
from rollback_ledger.cli.case_tables import bare_standing, print_cases
from rollback_ledger.cli.common import Exit, Json, Url, connect, print_json, print_table, say
from rollback_schemas.cases import Case
from rollback_schemas.errors import InvalidInput
from rollback_schemas.listings import Showing
from rollback_schemas.vocabulary import CaseOutcome, CaseReason

if TYPE_CHECKING:
    from rollback_ledger.casework import Act
    from rollback_ledger.reaching.client import Client

commands = typer.Typer()

CaseId = Annotated[str, typer.Argument(metavar="CASE", help="The case's id, such as onboard-42:3.")]
CaseIds = Annotated[
    list[str] | None, typer.Argument(metavar="[CASE]...", help="Ids, such as onboard-42:3. Or give filters instead.")
]
By = Annotated[
    str | None, typer.Option(metavar="NAME", help="Who is acting. Default: your token's name, or your login.")
]
Note = Annotated[str, typer.Option(help="It is kept as a comment.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Act on the cases that fit the filters without asking.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only list the cases.")]

_ROWS_IN_A_PREVIEW = 20
_OPENING_WORDS = {"comment": "Comment added. ", "retry": "A worker for the app will try the undo again. "}


class _Manner(NamedTuple):
    url: str | None
    by: str | None
    as_json: bool
    yes: bool = False
    dry_run: bool = False
    force: bool = False


@commands.command()
@takes_filters()
def claim(
    filters: Filters,
    case_ids: CaseIds = None,
    note: Note = "",
    url: Url = None,
    by: By = None,
    as_json: Json = False,
    yes: Yes = False,
    dry_run: DryRun = False,
) -> None:
    """Take cases, so that nobody else works on them."""
    _act("claim", case_ids, filters, note, _Manner(url, by, as_json, yes, dry_run))


@commands.command()
@takes_filters()
def release(
    filters: Filters,
    case_ids: CaseIds = None,
    note: Note = "",
    url: Url = None,
    force: Annotated[bool, typer.Option("--force", help="Release someone else's claim.")] = False,
    by: By = None,
    as_json: Json = False,
    yes: Yes = False,
    dry_run: DryRun = False,
) -> None:
    """Give claimed cases back to the queue."""
    _act("release", case_ids, filters, note, _Manner(url, by, as_json, yes, dry_run, force))


@commands.command()
def comment(
    case_id: CaseId,
    note: Annotated[str, typer.Option(help="The comment.")],
    url: Url = None,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Add a comment to a case, open or closed."""
    _act("comment", [case_id], Filters(), note, _Manner(url, by, as_json))


@commands.command()
@takes_filters()
def resolve(
    filters: Filters,
    note: Annotated[str, typer.Option(help="What you did to make up for the step.")],
    case_ids: CaseIds = None,
    url: Url = None,
    by: By = None,
    as_json: Json = False,
    yes: Yes = False,
    dry_run: DryRun = False,
) -> None:
    """Close cases as compensated. Where the action has a probe, a worker then reads the real state again."""
    _act("resolve", case_ids, filters, note, _Manner(url, by, as_json, yes, dry_run))


@commands.command()
@takes_filters(has_own_reason=True)
def waive(
    filters: Filters,
    reason: Annotated[str, typer.Option(help="Why the step's effect may stay, or that it had none.")],
    case_ids: CaseIds = None,
    url: Url = None,
    by: By = None,
    as_json: Json = False,
    yes: Yes = False,
    dry_run: DryRun = False,
) -> None:
    """Close cases and leave things as they are: the step's effect may stay, or it had none."""
    if not case_ids and filters.case_reason is None and reason.lower() in tuple(CaseReason):
        raise InvalidInput(
            f"Here --reason says why you waive, and filters nothing. Use --case-reason {reason} for that."
        )
    _act("waive", case_ids, filters, reason, _Manner(url, by, as_json, yes, dry_run))


@commands.command()
@takes_filters()
def retry(
    filters: Filters,
    case_ids: CaseIds = None,
    note: Note = "",
    url: Url = None,
    by: By = None,
    as_json: Json = False,
    yes: Yes = False,
    dry_run: DryRun = False,
) -> None:
    """Have a worker try the undo again. A case opens again if that fails too."""
    _act("retry", case_ids, filters, note, _Manner(url, by, as_json, yes, dry_run))


@commands.command()
@takes_filters()
def reopen(
    filters: Filters,
    note: Annotated[str, typer.Option(help="Why it needs a person after all.")],
    case_ids: CaseIds = None,
    url: Url = None,
    by: By = None,
    as_json: Json = False,
    yes: Yes = False,
    dry_run: DryRun = False,
) -> None:
    """Open cases again that were closed as compensated or waived."""
    _act("reopen", case_ids, filters, note, _Manner(url, by, as_json, yes, dry_run))


def _act(word: str, case_ids: list[str] | None, filters: Filters, note: str, manner: _Manner) -> None:
    from rollback_ledger.casework import Act, opening, request_for
    from rollback_ledger.casework.many import cases_by_id
    from rollback_ledger.hooks.project import wake_the_helper

    if bool(case_ids) != filters.is_empty:
        raise InvalidInput("Give either the ids of cases or filters, such as --action NAME. `--status open` takes all.")
    act = Act(word)
    request_for(act, "anyone", note)  # A note that will not do is refused before anyone reads a preview.
    with connect(manner.url) as client:
        if act is Act.RETRY and not manner.dry_run:
            wake_the_helper(client.log.url)
        if manner.dry_run:
            cases = cases_by_id(client, set(case_ids)) if case_ids else _fitting(client, act, filters)
            _preview(act, cases, manner)
        elif case_ids and len(case_ids) == 1:
            _act_on_one(client, act, case_ids[0], note, manner)
        elif case_ids:
            _act_on_many(client, act, dict.fromkeys(case_ids), note, manner)
        else:
            cases = _fitting(client, act, filters)
            if cases and not manner.yes:
                _confirm(act, cases, manner)
            _act_on_many(client, act, {case.id: opening(case.opened_at) for case in cases}, note, manner)


def _fitting(client: "Client", act: "Act", filters: Filters) -> list[Case]:
    from rollback_ledger.casework.many import MAX_CASES_AT_ONCE

    cases = filters.cases(client, MAX_CASES_AT_ONCE + 1, Showing.CLOSED if act == "reopen" else Showing.OPEN)
    if len(cases) > MAX_CASES_AT_ONCE:
        raise InvalidInput(f"More than {MAX_CASES_AT_ONCE:,} cases fit, which is the limit of one act. Add a filter.")
    answers = (CaseOutcome.COMPENSATED, CaseOutcome.WAIVED)
    return [case for case in cases if act != "reopen" or case.outcome in answers]


def _preview(act: "Act", cases: list[Case], manner: _Manner) -> None:
    from rollback_ledger.casework.many import count_of

    if manner.as_json:
        print_json(cases)
        return
    if cases:
        print_cases(cases)
    say(f"This would {act} {count_of(len(cases))}. Nothing was changed.")


def _confirm(act: "Act", cases: list[Case], manner: _Manner) -> None:
    from rollback_ledger.casework.many import count_of

    if manner.as_json:
        raise InvalidInput("With --json there is no question. Add --yes to act, or --dry-run to list the cases.")
    print_cases(cases[:_ROWS_IN_A_PREVIEW])
    if more := len(cases[_ROWS_IN_A_PREVIEW:]):
        say(f"And {more:,} more, which --dry-run lists.")
    typer.confirm(f"{act.capitalize()} {count_of(len(cases))}? (--yes skips this question)", abort=True)


def _act_on_one(client: "Client", act: "Act", case_id: str, note: str, manner: _Manner) -> None:
    from rollback_ledger.casework import Casework
    from rollback_ledger.casework.closing_reads import once_read_again, warning_for

    case = Casework(client, _name(client, manner)).act(act, case_id, note, force=manner.force)
    if act == "resolve":
        [case] = once_read_again(client, [case])
    if manner.as_json:
        print_json(as_of_now(case))
    else:
        say(f"{_OPENING_WORDS.get(act, '')}Case {case.id} is {bare_standing(as_of_now(case))}.")
    if act == "resolve" and (warning := warning_for(case)):
        typer.echo(f"Warning: {warning} `cases reopen` opens it again.", err=True)


def _act_on_many(client: "Client", act: "Act", seen: dict[str, str | None], note: str, manner: _Manner) -> None:
    from rollback_ledger.casework.closing_reads import with_closing_reads
    from rollback_ledger.casework.many import Result, act_on_many, count_of, summary_of

    results = act_on_many(client, _name(client, manner), act, seen, note, force=manner.force)
    if act == "resolve":
        results = with_closing_reads(client, results)
    if manner.as_json:
        print_json(results)
    elif results:
        rows = [(each.id, each.result, "still applied" if each.still_applied else each.detail) for each in results]
        print_table(["case", "result", "detail"], rows)
        say(summary_of(act, results))
    else:
        say("No cases match.")
    if applied := sum(each.still_applied for each in results):
        typer.echo(f"Warning: For {count_of(applied)}, the latest read shows that the change is still there.", err=True)
    if any(each.result is not Result.DONE for each in results):
        raise typer.Exit(Exit.ERROR)


def _name(client: "Client", manner: _Manner) -> str:
    return client.user if manner.by is None else manner.by
