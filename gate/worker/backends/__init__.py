"""Backends, which turn a copy of the model into the candidate. `catalog/backends.py` lists them.

`base.py` is the interface. `compiled.py`, `converted.py` and `lazy.py` are a backend each, and so
are `export.py`, `aotinductor.py` and `onnxruntime.py`, which share `exported.py` and `flat.py`.
`dynamo.py` reads Dynamo's records. `cache.py` and `toolchain.py` are Inductor's cache and compiler.
"""

from .base import Candidate, find

__all__ = ["Candidate", "find"]
