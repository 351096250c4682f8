"""The GitHub Action's work.

run.py      from the action's inputs and the event to a run
step.py     the step's summary, outputs and annotations
comment.py  the comment on a pull request
"""

from .run import output_shards, run_action

__all__ = ["output_shards", "run_action"]
