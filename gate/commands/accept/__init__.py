"""`torchgate accept`.

steps.py    from the command's arguments to what is written
changes.py  stores an accepted change in a file of its own, and removes those that have lapsed
rows.py     writes a run's figures into the baseline, and its stored outputs
"""

from .steps import Request, accept

__all__ = ["Request", "accept"]
