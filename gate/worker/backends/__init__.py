"""Backends turn a copy of the model into the candidate. `catalog/backends.py` lists them."""

from typing import cast

from ...catalog.backends import traits
from ...records import ModelCase
from ..lookup import find_code
from .base import Candidate


def find(case: ModelCase) -> type[Candidate]:
    is_lazy = (case.backend.use, case.device.name) == ("eager", "xla")  # an unchanged model is
    code = traits("lazy" if is_lazy else case.backend.use).code
    return cast(type[Candidate], find_code("backends", code))
