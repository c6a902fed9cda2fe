"""The self-contained HTML page: one row a run, reported beside actual."""

from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from rollback_ledger.demo import wording
from rollback_ledger.demo.plan import TRUE_CLASS, Stage
from rollback_ledger.demo.results import MAIN_ARMS, Results


def render(results: Results) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    return template.render(results=results, arms=MAIN_ARMS, stages=list(Stage), classes=TRUE_CLASS, wording=wording)
