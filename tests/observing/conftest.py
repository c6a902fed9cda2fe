import logging

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter


class Spans:
    def __init__(self):
        self.exporter, self.provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.own = self.provider.get_tracer("the app").start_as_current_span

    def all(self, name=None):
        return [span for span in self.exporter.get_finished_spans() if name in (None, span.name)]

    def one(self, name):
        [span] = self.all(name)
        return span

    def path_to(self, span):
        """The names of its ancestors and itself."""
        parents = [one for one in self.all() if span.parent and one.context.span_id == span.parent.span_id]
        return [*(self.path_to(parents[0]) if parents else ()), span.name]


@pytest.fixture
def spans(monkeypatch):
    """The real SDK. The global provider can be set only once in a process, so its getter is replaced."""
    spans = Spans()
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: spans.provider)
    return spans


class News:
    def __init__(self, caplog):
        self._caplog = caplog

    def records(self, run_id=None):
        found = [record for record in list(self._caplog.records) if hasattr(record, "ledger_event")]
        return [record for record in found if run_id in (None, record.run_id)]

    def __call__(self, run_id=None):
        """Each line's level, event and status."""
        records = self.records(run_id)
        return [f"{one.levelname} {one.ledger_event} {getattr(one, 'status', '')}".strip() for one in records]


@pytest.fixture
def news(caplog):
    caplog.set_level(logging.INFO, "rollback_ledger")
    return News(caplog)
