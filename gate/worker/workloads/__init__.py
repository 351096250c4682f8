"""The ways to run a model, which a spec calls `mode`. `catalog/workloads.py` lists them.

base.py      `Workload`: inference, and what the others build on.
training.py  A forward pass, a backward pass and the optimizer's step.
generation/  Decoding text, token by token.
by_mode.py   Finds and creates the workload for a case's mode.
"""

from .by_mode import find, workload

__all__ = ["find", "workload"]
