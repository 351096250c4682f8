"""Finds the ways in which a change asks less of itself than its base did.

A pull request can edit the spec and the baseline that judge it. `spec` compares the two commits'
settings, and `baseline` their rows and samples. `enforce` makes what they find block.
"""

from .baseline import in_acceptances, in_baseline, in_run
from .enforce import enforce
from .spec import in_spec, moved

__all__ = ["enforce", "in_acceptances", "in_baseline", "in_run", "in_spec", "moved"]
