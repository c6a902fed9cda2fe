"""The progress bar and the table."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from rollback_ledger.demo.plan import TRUE_CLASS, Stage
from rollback_ledger.demo.results import MAIN_ARMS, Arm, Results, Score
from rollback_ledger.demo.wording import BASELINE_CAVEAT, conclusions, counted, mistag_account


@contextmanager
def progress_bar(total: int) -> Iterator[Callable[[], None]]:
    """On standard error, so that the results can be piped."""
    columns = ("Failing and rolling back", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress:
        task = progress.add_task("", total=total)
        yield lambda: progress.advance(task)


def print_results(results: Results) -> None:
    console = Console(markup=False, highlight=False)
    console.print(f"\nFalse successes in {counted(results.runs, 'failed run')}, seed {results.seed}", style="bold")
    console.print(_table(results))
    for sentence in conclusions(results):
        console.print(sentence)
    console.print(BASELINE_CAVEAT, style="dim")
    for arm in results.reviews:
        console.print(f"\n{arm.value}", style="bold")
        for sentence in mistag_account(results, arm):
            console.print(Padding(sentence, (0, 0, 0, 2), expand=False))


def _table(results: Results) -> Table:
    table = Table("Class", box=box.SIMPLE_HEAD)
    for arm in MAIN_ARMS:
        table.add_column(arm.value.replace(", ", ",\n"), justify="right")
    for stage in Stage:
        table.add_row(TRUE_CLASS[stage].value, *(_false(results.score(arm, stage)) for arm in MAIN_ARMS))
    totals: dict[Arm, Score] = {arm: results.score(arm) for arm in MAIN_ARMS}
    table.add_row("all steps", *map(_false, totals.values()), style="bold")
    table.add_row()
    table.add_row("still false at end", *(str(score.false_at_end) for score in totals.values()))
    table.add_row("reported reversed", *(str(score.reversed) for score in totals.values()))
    table.add_row("never performed", *(str(score.not_applied) for score in totals.values()))
    table.add_row("cases for a person", *(str(score.needs_human) for score in totals.values()))
    return table


def _false(score: Score) -> Text:
    text = f"{score.false_successes} of {score.attempts} ({score.false_share:.0%})"
    return Text(text, style="red" if score.false_successes else "green")
