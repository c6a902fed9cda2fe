"""Spans, through OpenTelemetry's API. Unless the program has set up an SDK, there are none.

Of an error a span keeps only the class, since its text can hold arguments and secrets.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from contextvars import Token
from functools import lru_cache
from typing import TypeVar

from opentelemetry import context, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from rollback_producers.contexts import put_back

T = TypeVar("T")
Attributes = Mapping[str, str | int | None]

_W3C = TraceContextTextMapPropagator()
_NOTHING = nullcontext()


class Span:
    """One that is not traced. It does nothing."""

    traceparent: str | None = None

    def as_current(self) -> AbstractContextManager[None]:
        return _NOTHING

    def note(self, **attributes: str | int | None) -> None:
        """Each is set as `rollback_ledger.NAME`."""

    def end(self, error: BaseException | str | None = None) -> None:
        """Only the first call counts, from whichever thread."""


NO_SPAN = Span()


class _Traced(Span):
    def __init__(self, span: trace.Span) -> None:
        carrier: dict[str, str] = {}
        _W3C.inject(carrier, trace.set_span_in_context(span))
        self.traceparent = carrier.get("traceparent")
        self._span = span
        self._unended = [span]

    def as_current(self) -> AbstractContextManager[None]:
        return _Current(self._span)

    def note(self, **attributes: str | int | None) -> None:
        if self._unended:
            self._span.set_attributes(_own(attributes))

    def end(self, error: BaseException | str | None = None) -> None:
        try:
            span = self._unended.pop()
        except IndexError:
            return
        if error is not None:
            span.set_attribute("error.type", error if isinstance(error, str) else type(error).__qualname__)
            span.set_status(trace.StatusCode.ERROR)
        span.end()


class _Current(AbstractContextManager[None]):
    """Unlike `trace.use_span`, it logs no error when the block is left from another context."""

    _token: Token[context.Context] | None = None

    def __init__(self, span: trace.Span) -> None:
        self._span = span

    def __enter__(self) -> None:
        self._token = context.attach(trace.set_span_in_context(self._span))

    def __exit__(self, *exception: object) -> None:
        put_back(self._token)


def is_on() -> bool:
    return _tracer_of(trace.get_tracer_provider()) is not None


def start(name: str, attributes: Attributes, origin: str | None = None) -> Span:
    """Within the current span, or within `origin` if there is none. It links to `origin`, a traceparent."""
    is_within_one = origin is None or trace.get_current_span().get_span_context().is_valid
    return _start(name, attributes, origin, None if is_within_one else _context_of(origin))


def start_apart(name: str, attributes: Attributes, origin: str | None, *, in_its_trace: bool) -> Span:
    """For background work, which has nothing to do with the current span. It links to `origin`."""
    return _start(name, attributes, origin, _context_of(origin if in_its_trace else None))


def carried() -> Callable[[], AbstractContextManager[None]]:
    """Makes the current span current somewhere else, such as on another thread."""
    span = trace.get_current_span()
    return nullcontext if span is trace.INVALID_SPAN else lambda: _Current(span)


def carrying(function: Callable[[], T]) -> Callable[[], T]:
    """`function`, such that it runs within the current span on any thread."""
    within_span = carried()

    def call() -> T:
        with within_span():
            return function()

    return function if within_span is nullcontext else call


def _start(name: str, attributes: Attributes, origin: str | None, parent: context.Context | None) -> Span:
    if (tracer := _tracer_of(trace.get_tracer_provider())) is None:
        return NO_SPAN
    links = [] if origin is None else [trace.Link(trace.get_current_span(_context_of(origin)).get_span_context())]
    return _Traced(tracer.start_span(name, parent, attributes=_own(attributes), links=links))


@lru_cache(maxsize=1)
def _tracer_of(provider: trace.TracerProvider) -> trace.Tracer | None:
    tracer = provider.get_tracer("rollback_ledger")
    return None if isinstance(tracer, trace.ProxyTracer | trace.NoOpTracer) else tracer


def _context_of(traceparent: str | None) -> context.Context:
    return _W3C.extract({} if traceparent is None else {"traceparent": traceparent})


def _own(attributes: Attributes) -> dict[str, str | int]:
    # `str` turns a StrEnum into the plain text that exporters take.
    return {
        f"rollback_ledger.{name}": str(value) if isinstance(value, str) else value
        for name, value in attributes.items()
        if value is not None
    }
