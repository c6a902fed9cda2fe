from urllib.error import URLError
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families


class Scrape:
    """One answer from a metrics endpoint."""

    def __init__(self, text):
        self.text = text.decode() if isinstance(text, bytes) else text
        self.samples = [sample for family in text_string_to_metric_families(self.text) for sample in family.samples]

    def having(self, name, **labels):
        """`reversibility` stands for the label `class`."""
        wanted = {"class" if label == "reversibility" else label: value for label, value in labels.items()}.items()
        return [s for s in self.samples if s.name == f"rollback_ledger_{name}" and wanted <= s.labels.items()]

    def total(self, name, **labels):
        """`None` if there is no such series."""
        values = [sample.value for sample in self.having(name, **labels)]
        return sum(values) if values else None

    def counters(self):
        cumulative = [sample for sample in self.samples if sample.name.endswith(("_total", "_bucket", "_sum"))]
        return {(sample.name, *sorted(sample.labels.items())): sample.value for sample in cumulative}


def scrape(port):
    """Empty while nothing listens."""
    try:
        with urlopen(f"http://127.0.0.1:{port}/metrics", timeout=60) as answer:
            return Scrape(answer.read())
    except URLError as error:
        if isinstance(error.reason, ConnectionError):
            return Scrape("")
        raise
