"""The rules, as pure functions. `evolve` folds an event into a run's state; `decide` says what is due for that state.

Times come in as arguments, and both logs run this same code.
"""

from rollback_processors.core.decide import Plan, decide
from rollback_processors.core.evolve import evolve
from rollback_processors.core.state import Moment, RunState, StepState

__all__ = ["Moment", "Plan", "RunState", "StepState", "decide", "evolve"]
