"""`demo` and `simulators`."""

import os
import shlex
import signal
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rollback_ledger.cli.common import Exit, Json, complain, print_json, say, stop_signal
from rollback_schemas.errors import InvalidInput
from rollback_schemas.reports import printable

if TYPE_CHECKING:
    from rollback_ledger.demo.lab import Lab

commands = typer.Typer()

_TO_KEEP_THE_NEXT = "add --url sqlite:///demo.db"


@commands.command()
def demo(
    runs: Annotated[int, typer.Option(min=1, max=5000, help="How many runs fail, for each way of undoing.")] = 50,
    seed: Annotated[int, typer.Option(help="Chooses where each run fails and how the simulators treat it.")] = 1,
    url: Annotated[
        str | None,
        typer.Option(help="Keep the ledger at sqlite:///FILE or kafka://HOST:PORT. Default: a temporary one."),
    ] = None,
    as_json: Json = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a page with one row a run.")] = None,
    mistag: Annotated[bool, typer.Option("--mistag", help="Also tag the shipment wrongly, in two ways.")] = False,
    serve: Annotated[bool, typer.Option("--serve", help="Serve the console on the demo's data until stopped.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="With --serve. 0 takes a free one.")] = 8000,
    attach: Annotated[
        bool, typer.Option("--attach", help="Start nothing: use simulators, a processor and a worker that are running.")
    ] = False,
) -> None:
    """Fail an agent's runs, undo them with and without the ledger, and compare what is reported with what is so."""
    from rollback_ledger.demo import page, terminal
    from rollback_ledger.demo.experiment import Experiment
    from rollback_ledger.demo.lab import attached_lab, own_lab

    if html is not None:
        html = html.expanduser()
        _require_writable(html)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it clears up as it does after Ctrl-C.
    is_temporary = url is None and not attach
    with ExitStack() as last_words, attached_lab(url) if attach else own_lab(url) as lab:
        experiment = Experiment(lab, mistag=mistag)
        console_address = _start_console(lab, port) if serve else None
        if serve and is_temporary:
            last_words.callback(_note, f"The demo's ledger has been deleted. To keep one, {_TO_KEEP_THE_NEXT}.")
            _note(f"This ledger is temporary, and is deleted when the demo stops. To keep one, {_TO_KEEP_THE_NEXT}.")
        elif serve:
            last_words.callback(_note, "The ledger is kept. `rollback-ledger serve` with the same URL shows it again.")
        with terminal.progress_bar(runs * len(experiment.arms)) as advance:
            results = experiment.run(seed, runs, advance)
        if as_json:
            print_json(results.as_json())
        else:
            terminal.print_results(results)
        if html is not None:
            html.write_text(page.render(results), encoding="utf-8")
            _note(f"Every run, reported beside actual: {html.absolute().as_uri()}")
        elif not (as_json or serve):
            _note("Add --html demo.html to see every run, or --serve to work the cases.")
        if console_address is not None:
            _stay_open(console_address, lab.url if is_temporary else None)
    if not results.promise_kept:
        complain(f"The ledger reported a false success with seed {seed}. That is a bug: please report it.")
        raise typer.Exit(Exit.ERROR)


@commands.command()
def simulators(
    host: Annotated[str, typer.Option(help="They have no access control, so keep them private.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8500,
) -> None:
    """Serve the demo's Graph and shipping simulators until stopped, for `demo --attach`."""
    from rollback_ledger.demo.simulators import Simulators

    stop = stop_signal()
    with Simulators().serving(host, port) as address:
        say(f"The simulators are ready at {address}. Stop them with Ctrl-C.")
        stop.wait()


def _require_writable(path: Path) -> None:
    """Before the experiment, so that nobody waits for a page that cannot be saved."""
    if path.is_dir() or not path.parent.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InvalidInput(f"Cannot write the page to {path}. Give --html a file in a folder that you can write to.")


def _start_console(lab: "Lab", port: int) -> str:
    from rollback_ledger.reaching.locations import locate
    from rollback_ledger.server import serving

    log = lab.cleanup.enter_context(closing(locate(lab.url).open_directly()))
    return lab.cleanup.enter_context(serving(log, port=port))


def _stay_open(address: str, temporary_url: str | None) -> None:
    stop = stop_signal()
    _note(f"The console is at {address}, with the simulators and a worker behind it. Stop it with Ctrl-C.")
    if temporary_url is not None:
        _note("Stopping deletes its ledger, with all that you do in the console. To keep it, first run:")
        _note(f"  rollback-ledger export demo.jsonl --url {shlex.quote(temporary_url)}")
        _note("  rollback-ledger import demo.jsonl --url sqlite:///demo.db")
    if sys.stdout.isatty():
        typer.launch(address)
    stop.wait()


def _note(text: str) -> None:
    """On standard error, so that standard output holds only the results."""
    sys.stdout.flush()
    print(printable(text), file=sys.stderr, flush=True)
