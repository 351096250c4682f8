"""The tasks that a worker can be given. Start at `dispatch.py`, which runs a job's task.

A task is a function of an `Assignment` (`assignment.py`). `measuring.py` has those that check,
count and time a case, through the steps in `trial.py`. `comparing.py` compares results with the
base's. `describing.py` serves `init`, and `submodules.py` serves `explain`.
"""

from .dispatch import perform, preload

__all__ = ["perform", "preload"]
