"""The rules, as pure functions: `run` has those of one run, and `resource` those between the steps on a resource.

Times come in as arguments, and both logs run this same code.
"""

from rollback_processors.core.run.decide import Plan, decide
from rollback_processors.core.run.evolve import evolve
from rollback_processors.core.run.state import Moment, RunState, StepState

__all__ = ["Moment", "Plan", "RunState", "StepState", "decide", "evolve"]
