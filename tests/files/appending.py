from types import SimpleNamespace

from rollback_ledger import Step
from rollback_ledger.connectors.files import lines
from rollback_producers.site import Site
from rollback_producers.step import CURRENT_STEP


class Lines:
    """The action and its undo with no ledger between them, so that a test picks the order and the repeats."""

    def __init__(self, path, site):
        self.path, self.site = path, Site(site)

    def step(self, key, in_doubt=False):
        return Step(f"{key}:1", key, "append", {"path": self.path}, key, in_doubt=in_doubt, _site=self.site)

    def append(self, key, text):
        token = CURRENT_STEP.set(SimpleNamespace(step=self.step(key)))
        try:
            lines.append_line(self.path, text)
        finally:
            CURRENT_STEP.reset(token)

    def undo(self, key, in_doubt=False):
        lines.remove_line(self.step(key, in_doubt))
