"""Text generation: the workload for `mode: generation`.

workload.py  `Generation`, which decodes for the checks and for timing. Start here.
decoders.py  Decodes step by step, through `past_key_values` or the user's `step` function.
library.py   Decodes a transformers model in that library's own loop.
own_loop.py  Runs a model's own `generate`, greedily and to the end.
routing.py   Sends the calls that a `generate` makes through a backend.
"""

from .workload import Generation

__all__ = ["Generation"]
