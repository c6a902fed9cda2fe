"""`catalog show`, `lock`, `check` and `audit`."""

from datetime import UTC, date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rollback_ledger.cli.common import Exit, Json, Url, connect, print_json, say
from rollback_schemas.errors import InvalidInput

if TYPE_CHECKING:
    from rollback_ledger.review.entries import Tags

_catalog = typer.Typer(help="Review an app's tags, and see whether its history bears them out.", no_args_is_help=True)
commands = typer.Typer()
commands.add_typer(_catalog, name="catalog")

Target = Annotated[str, typer.Argument(metavar="MODULE:CATALOG", help="The app's Catalog, or a policy file.")]
LockFile = Annotated[Path | None, typer.Option("--file", dir_okay=False, help="Default: APP.lock.json, here.")]


@_catalog.command()
def show(target: Target, as_json: Json = False) -> None:
    """List every tag, with its class, handlers, timing and next steps."""
    tags = _load(target)
    if as_json:
        print_json(tags.model_dump(by_alias=True))
        return
    say(f"Tags of {tags.app}: {len(tags.actions)}. Times are in seconds.")
    for name, entry in tags.actions.items():
        say()
        say(f"{name}: {entry.kind}")
        timing = ", ".join(f"{term} {value}" for term, value in entry.timing.items())
        rest = entry.model_dump(exclude_defaults=True, exclude={"kind", "tools", "handlers", "timing"})
        for field, value in {**entry.handlers, **({"timing": timing} if timing else {}), **rest}.items():
            for item in value if isinstance(value, list) else [value]:
                say(f"  {field:<12} {'yes' if item is True else item}")


@_catalog.command()
def lock(
    target: Target,
    file: LockFile = None,
    reason: Annotated[str, typer.Option(help="Why a loosening is safe. It is kept in the lock file.")] = "",
    reviewed: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A tag that you have looked at again, or a glob.")
    ] = None,
) -> None:
    """Write the tags to a lock file, to be committed and reviewed."""
    from rollback_ledger.review.differences import differences
    from rollback_ledger.review.lockfile import default_path, read_lock, relock, write_lock

    tags = _load(target)
    path = file or default_path(tags.app)
    old = read_lock(path)
    found = differences(old, tags) if old else []
    for difference in found:
        say(str(difference))
    new = relock(tags, old, found, today=_today(), reason=reason, reviewed=reviewed or ())
    if new == old:
        say(f"{path} is up to date.")
    else:
        write_lock(path, new)
        say(f"Wrote {path}. Commit it.")
    for name in new.due_for_review(_today()):
        say(f"{name} is due for review. Once you have looked at it, name it with --reviewed.")


@_catalog.command()
def check(target: Target, file: LockFile = None) -> None:
    """Exit 1 if the tags differ from the lock file, or if one is due for review."""
    from rollback_ledger.review.differences import differences
    from rollback_ledger.review.lockfile import default_path, read_lock

    tags = _load(target)
    path = file or default_path(tags.app)
    locked = read_lock(path)
    if locked is None:
        raise InvalidInput(f"There is no lock file {path}. Write it with `rollback-ledger catalog lock`.")
    found = differences(locked, tags)
    due = [name for name in locked.due_for_review(_today()) if name in tags.actions]
    for difference in found:
        say(str(difference))
    for name in due:
        owner = tags.actions[name].owner
        say(f"due       {name}: last reviewed on {locked.reviewed_on.get(name)}" + (f"; ask {owner}" if owner else ""))
    if not found and not due:
        say(f"The tags of {tags.app} match {path}.")
        return
    options = ' --reason "..."' * any(each.loosens for each in found) + " --reviewed NAME" * bool(due)
    say(f"Review the above, then accept it with `rollback-ledger catalog lock{options}`.")
    raise typer.Exit(Exit.ERROR)


@_catalog.command()
def audit(
    target: Annotated[
        str | None, typer.Argument(metavar="[MODULE:CATALOG]", help="Only this app. Default: every app.")
    ] = None,
    url: Url = None,
    runs: Annotated[int, typer.Option(min=1, max=10**7, help="Read this many newest runs, and failed runs.")] = 500,
    as_json: Json = False,
) -> None:
    """List the tags that recent history makes suspect. It changes nothing."""
    from rollback_schemas.questions import AuditOf

    app = None if target is None else _load(target).app
    with connect(url) as client:
        result = client.ask(AuditOf(app, runs))
    if as_json:
        print_json(result)
        return
    for finding in result.findings:
        say(f"{finding.action} ({finding.reversibility}, in {finding.app}): {finding.suspicion}")
        say(f"  {finding.summary}")
        say(f"  Example runs: {', '.join(finding.example_runs)}")
        say(f"  {finding.suggestion}")
        say()
    say(f"Findings: {len(result.findings)}. Runs read: {result.runs_read}.")


def _load(target: str) -> "Tags":
    from rollback_ledger.cli.loading import load_catalog
    from rollback_ledger.review.entries import tags_of

    return tags_of(load_catalog(target))


def _today() -> date:
    return datetime.now(UTC).date()
