"""The ways to run a model. `catalog/workloads.py` lists them."""

from typing import cast

from ...catalog.workloads import WORKLOADS
from ...records import Case
from ..lookup import find_code
from ..model.copies import Copy, Model
from .base import Workload


def workload(copy: Copy, case: Case, candidate: Model | None = None) -> Workload:
    """Without a `candidate`, it runs the copy in eager."""
    return cast(Workload, find_code("workloads", WORKLOADS[case.mode].code)(copy, case, candidate))
