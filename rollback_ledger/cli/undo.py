"""`undo`, of a coding agent's latest turns."""

import shlex
import sys
from contextlib import nullcontext, redirect_stdout
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from rollback_ledger.cli.common import Exit, Json, Url, agrees, complain, local_time, print_json, say
from rollback_ledger.cli.hooks import APPS_LEDGER, project_here
from rollback_schemas.limits import MAX_MARKS, clip
from rollback_schemas.vocabulary import Reversibility

if TYPE_CHECKING:
    from rollback_ledger.hooks.outcomes import Outcome, StepOutcome

commands = typer.Typer()

_EXITS = {"needs_human": Exit.NEEDS_HUMAN, "rolling_back": Exit.UNFINISHED}
_SECONDS_TO_ANSWER = 1_000
_LONGEST_CALL = 200


@commands.command()
def undo(
    turns: Annotated[
        int, typer.Argument(min=1, max=MAX_MARKS, help="How many. Turns that changed nothing do not count.")
    ] = 1,
    url: Url = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would happen, and change nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Preview and rewind a coding agent's last turn in this project. Run it again to go further back.

    The exit status is 3 if anything could not be undone.
    """
    from rollback_ledger.hooks.outcomes import Outcome
    from rollback_ledger.reaching.client import local_user

    project = project_here()
    outcome = Outcome(**project.ask("preview", url=url, seconds=_SECONDS_TO_ANSWER, turns=turns))
    with redirect_stdout(sys.stderr) if as_json else nullcontext():
        _print_preview(outcome, turns)
        if dry_run and outcome.turns:
            say("Nothing was changed.")
    if outcome.turns and not dry_run:
        if not (yes or agrees(f"Undo {_these(outcome)}?")):
            complain("Nothing was undone. Answer y, or pass --yes.")
            raise typer.Exit(Exit.ERROR)
        agreed = {"turns": turns, "previewed": outcome.step_ids, "by": local_user()}
        outcome = Outcome(**project.ask("undo", url=url, seconds=_SECONDS_TO_ANSWER, **agreed))
        if not as_json:
            _print_result(outcome, needs_url=url is not None or APPS_LEDGER.exists())
    if as_json:
        print_json(outcome.model_dump())
    raise typer.Exit(_EXITS.get(outcome.status, Exit.OK))


def _print_preview(outcome: "Outcome", asked_for: int) -> None:
    from rollback_ledger.hooks.outcomes import some_of

    if not outcome.turns:
        say(f"There is nothing to undo in {outcome.project}. `rollback-ledger hooks status` shows what is recorded.")
    for turn in outcome.turns:
        say(f"{turn.savepoint.capitalize()} of {turn.run_id}, {local_time(datetime.fromisoformat(turn.began_at))}")
        say(f"> {turn.prompt}")
        shown = None
        for step in reversed(turn.steps):
            if shown != (shown := step.what):
                say(f"  {clip(step.what, _LONGEST_CALL)}")
            if step.restored:
                say(f"    will restore: {some_of(step.restored)}")
            for sentence in step.not_undone:
                say(f"    cannot undo: {sentence}")
        if turn.is_unfinished:
            say("  A call has not reported its end. If the agent is still at work, stop it first.")
        say()
    if 0 < len(outcome.turns) < asked_for:
        say("No earlier turn is left to undo.")


def _print_result(outcome: "Outcome", *, needs_url: bool) -> None:
    standing = [step for turn in outcome.turns for step in turn.steps if step.not_undone]
    if outcome.status == "rolled_back":
        say(f"Undid {_these(outcome)}. The agent is told at its next prompt.")
        return
    if outcome.status == "rolling_back":
        say("The undoing has not finished, and goes on in the background.")
    are_files_back = all(step.reversibility == Reversibility.TRUE_SIDE_EFFECT for step in standing)
    rest = (
        "The recorded changes to files are undone, but these did or may have done more"
        if are_files_back
        else "These were not undone"
    )
    _print_standing(f"Undid only part of {_these(outcome)}. {rest}:", standing)
    if not standing:
        say(f"Undid {_these(outcome)}.")
    _print_standing("These were left by an earlier undo, and still stand:", outcome.left_from_before)
    listing = "rollback-ledger cases list" + f" --url {shlex.quote(outcome.url)}" * needs_url
    say(f"The agent is told at its next prompt. To see what is left for you: {listing}")


def _print_standing(heading: str, steps: "list[StepOutcome]") -> None:
    if steps:
        say(heading)
    for step in steps:
        say(f"  {clip(step.what, _LONGEST_CALL)}")
        for sentence in (*step.not_undone, f"Case {step.id}"):
            say(f"    {sentence}")


def _these(outcome: "Outcome") -> str:
    return "this turn" if len(outcome.turns) == 1 else f"these {len(outcome.turns):,} turns"
