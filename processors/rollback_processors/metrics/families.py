"""The metrics' names, labels and help texts."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, product
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from rollback_processors.metrics.counts import BUCKETS, CALL_OUTCOMES, WORKER_LOST, Key
from rollback_schemas.vocabulary import UNKNOWN, CaseOutcome, CaseReason, Reversibility, Seen

PREFIX = "rollback_ledger_"


class Part(NamedTuple):
    """The values for the whole ledger, or for one of its partitions."""

    partition: int | None
    values: Mapping[Key, float]


class _Family(NamedTuple):
    name: str
    help: str
    labels: Mapping[str, Sequence[str]] = {}
    """Each with the values that are always present, at zero if need be."""
    unit: str = ""


_CLASSES = tuple(Reversibility)
_UNDOABLE = (Reversibility.FILE_STATE, Reversibility.STATEFUL_EXTERNAL)

_COUNTERS = (
    _Family("steps", "Steps recorded.", {"class": _CLASSES}),
    _Family("verdicts", "Verdicts given.", {"class": (), "action": (), "outcome": (), "reason": ()}),
    _Family("retractions", "Verdicts of reversed that were withdrawn.", {"class": _CLASSES}),
    _Family("undo_attempts", "Calls of an undo.", {"class": _UNDOABLE, "outcome": (*CALL_OUTCOMES, WORKER_LOST)}),
    _Family("probes", "Reads of the real state after an action.", {"result": (*Seen, UNKNOWN)}),
)
_GAUGES = (
    _Family("pending_confirmations", "Stateful-external steps whose reversal is under way and not yet confirmed."),
    _Family("held_undos", "Undos that are held back through an outage of their action.", {"app": (), "action": ()}),
    _Family("open_cases", "Cases that wait for a person, claimed or not.", {"reason": tuple(CaseReason)}),
    _Family("overdue_cases", "Open cases that are past their due time.", {"reason": tuple(CaseReason)}),
    _Family("oldest_open_case_age", "Age of the oldest open case, or 0 if there is none.", unit="seconds"),
)
_HISTOGRAMS = (
    _Family("time_to_confirm", "From a step's first command to the verdict reversed.", {"class": _UNDOABLE}, "seconds"),
    _Family(
        "time_to_resolve",
        "From a case's opening to a person's answer.",
        {"outcome": (CaseOutcome.COMPENSATED, CaseOutcome.WAIVED)},
        "seconds",
    ),
)


def ledger_families(parts: Sequence[Part]) -> Iterator[Metric]:
    for kind, families in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
        for family in families:
            metric = kind(PREFIX + family.name, family.help, labels=_label_names(family), unit=family.unit)
            for part in parts:
                for labels, value in _series(family, part):
                    metric.add_metric([*labels, *_scope(part)], value)
            yield metric
    for family in _HISTOGRAMS:
        yield _histogram(family, parts)


def gauge(name: str, help: str, labels: Sequence[str], values: Mapping[Key, float]) -> Metric:
    metric = GaugeMetricFamily(PREFIX + name, help, labels=labels)
    for key, value in sorted(values.items()):
        metric.add_metric(key, value)
    return metric


def partition_label(partition: int | None) -> str:
    return "all" if partition is None else str(partition)


def _series(family: _Family, part: Part) -> list[tuple[Key, float]]:
    series = dict.fromkeys(product(*family.labels.values()), 0.0)
    series.update((key[1:], value) for key, value in part.values.items() if key[0] == family.name)
    return sorted(series.items())


def _histogram(family: _Family, parts: Sequence[Part]) -> Metric:
    metric = HistogramMetricFamily(PREFIX + family.name, family.help, labels=_label_names(family), unit=family.unit)
    bounds = [*map(floatToGoString, BUCKETS[family.name]), "+Inf"]
    [label_values] = family.labels.values()
    for part, label in product(parts, label_values):
        counts = accumulate(part.values.get((family.name, label, str(index)), 0.0) for index in range(len(bounds)))
        total = part.values.get((family.name, label, "sum"), 0.0)
        metric.add_metric([label, *_scope(part)], list(zip(bounds, counts, strict=True)), total)
    return metric


def _label_names(family: _Family) -> list[str]:
    return [*family.labels, "scope", "partition"]


def _scope(part: Part) -> tuple[str, str]:
    """Partitions add up to the ledger, so a query must never add the two scopes together."""
    return "ledger" if part.partition is None else "partition", partition_label(part.partition)
