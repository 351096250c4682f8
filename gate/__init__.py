"""torchgate: a CI gate for PyTorch models. `flow.py` is the place to start reading.

Imports inside the package are relative, because workers load it under another name.
"""

__version__ = "0.1.0"
