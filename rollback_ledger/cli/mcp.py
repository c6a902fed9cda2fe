"""`mcp-proxy`."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from rollback_ledger.cli.common import Url
from rollback_ledger.cli.log_levels import Level, LogLevel, log_from
from rollback_schemas.errors import InvalidInput

commands = typer.Typer()


@commands.command("mcp-proxy")
def mcp_proxy(
    policy: Annotated[Path, typer.Option(metavar="FILE", help="The TOML file that tags the server's tools.")],
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="-- COMMAND...", help="Starts the server. Default: the policy's `server`."),
    ] = None,
    url: Url = None,
    lease: Annotated[float, typer.Option(help="Seconds after this process dies until its run fails.")] = 30,
    wait: Annotated[float, typer.Option(help="Seconds to wait for a rollback, before answering or exiting.")] = 30,
    label: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A label for each run. Repeat it for several.")
    ] = None,
    log_level: LogLevel = Level.WARNING,
) -> None:
    """Put the ledger in front of a stdio MCP server."""
    import asyncio

    from rollback_ledger.integrations.mcp import proxy
    from rollback_ledger.ledger import Ledger
    from rollback_ledger.searching.asking import read_search
    from rollback_ledger.tools import load_policy
    from rollback_ledger.tools.mcp_client import wire
    from rollback_producers.clock import to_seconds

    lease, wait = to_seconds(lease, "--lease"), to_seconds(wait, "--wait", zero_allowed=True)
    labels = dict(read_search(labels=label).wanted.labels)  # As `runs --label` reads them, so that it finds them.
    log_from(log_level)
    streams = wire.take_standard_streams()
    tools = load_policy(policy)
    command = command or tools.server.command
    if not command:
        raise InvalidInput(f"There is no server to start. Put its command after `--`, or set `server` in {policy}.")
    asyncio.run(proxy.serve(Ledger(tools, url, lease=lease, drain=wait), command, streams, wait, labels))
    for number in proxy.SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # All is done, so one more must not make the exit look like a crash.
