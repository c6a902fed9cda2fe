"""An app whose world is a folder, for a worker in another process. With SPANS_FILE, it sets up the real SDK."""

import os
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from rollback_ledger import Catalog, Seen

if "SPANS_FILE" in os.environ:
    provider, file = TracerProvider(), Path(os.environ["SPANS_FILE"]).open("a")  # noqa: SIM115
    exporter = ConsoleSpanExporter(out=file, formatter=lambda span: f"{span.to_json(indent=None)}\n")
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)

catalog = Catalog("doors")


def revoke(step):
    with trace.get_tracer("doors").start_as_current_span("DELETE /keys"):
        Path(f"key-{step.args['user']}").unlink(missing_ok=True)


def has_key(step):
    return Seen.APPLIED if Path(f"key-{step.args['user']}").exists() else Seen.REVERSED


@catalog.stateful_external(reverse=revoke, probe=has_key, settle=0.05)
def grant(user: str) -> None:
    Path(f"key-{user}").touch()


@catalog.true_side_effect(next_steps=["Apologise."])
def mail(user: str) -> None:
    pass
