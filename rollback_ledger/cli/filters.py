"""The options by which commands pick runs and cases."""

from typing import Annotated

import typer

from rollback_schemas.vocabulary import RunStatus

Label = Annotated[
    list[str] | None, typer.Option("--label", metavar="NAME=VALUE", help="Only with this label. It can be repeated.")
]
Search = Annotated[
    str | None,
    typer.Option("--search", help="Only with this text in an id, action, resource, argument, result or label."),
]
Since = Annotated[
    str | None,
    typer.Option("--since", metavar="TIME", help="Only from this time on: 2h, yesterday, '2026-12-25 14:00 UTC'."),
]
Until = Annotated[str | None, typer.Option("--until", metavar="TIME", help="Only before this time.")]
Status = Annotated[RunStatus | None, typer.Option("--status", case_sensitive=False, help="Only runs with this status.")]
App = Annotated[str | None, typer.Option("--app", help="Only this app's.")]
