"""The ways to run a model. `catalog/workloads.py` lists them."""

from typing import cast

from ...catalog.workloads import WORKLOADS
from ...records import ModelCase
from ..lookup import find_code
from ..model.copies import Copy, Model
from .base import Workload


def find(case: ModelCase) -> type[Workload]:
    return cast(type[Workload], find_code("workloads", WORKLOADS[case.mode].code))


def workload(copy: Copy, case: ModelCase, candidate: Model | None = None) -> Workload:
    """Without a `candidate`, it runs the copy in eager."""
    return find(case)(copy, case, candidate)
