"""Gathers the commands, and turns errors into a message and an exit code."""

import logging
import sys

import typer

from rollback_ledger.cli import (
    cases,
    catalog,
    demo,
    hooks,
    kafka,
    maintenance,
    mcp,
    rollback,
    runs,
    serve,
    undo,
    webhooks,
    workers,
)
from rollback_ledger.cli.common import Exit, complain
from rollback_ledger.cli.encodings import prepare_for_any_text
from rollback_ledger.cli.log_levels import leave_rollbacks_unlogged
from rollback_schemas.errors import InvalidInput, LedgerError

app = typer.Typer(
    help='Roll back what an AI agent did, and never report "reversed" when it isn\'t.',
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

# A command's module imports anything heavy inside the command, so that the others start quickly.
app.add_typer(demo.commands)
app.add_typer(hooks.commands)
app.add_typer(undo.commands)
app.add_typer(runs.commands)
app.add_typer(rollback.commands)
app.add_typer(cases.commands)
app.add_typer(catalog.commands)
app.add_typer(workers.commands)
app.add_typer(serve.commands)
app.add_typer(webhooks.commands)
app.add_typer(kafka.commands)
app.add_typer(mcp.commands)
app.add_typer(maintenance.commands)


@app.callback()
def _before_a_command(context: typer.Context) -> None:
    if context.invoked_subcommand == "demo":
        leave_rollbacks_unlogged()
    hooks.default_to_the_projects_ledger(context.invoked_subcommand)


def main() -> None:
    prepare_for_any_text()
    logging.basicConfig(format="%(levelname)s: %(message)s")
    # kafka-python logs every retry as an error. We raise one clear error in their place.
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    try:
        app(prog_name="rollback-ledger")
    except (LedgerError, OSError) as error:
        complain(str(error))
        sys.exit(Exit.BAD_INPUT if isinstance(error, InvalidInput) else Exit.ERROR)
    except UnicodeEncodeError as error:
        complain(f"{error.object[:200]!r} cannot be written in {error.encoding}. Use a UTF-8 locale, and valid text.")
        sys.exit(Exit.BAD_INPUT)
