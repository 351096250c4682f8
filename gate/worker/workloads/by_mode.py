"""Finds and creates the workload for a case's `mode`."""

from typing import cast

from ...catalog.workloads import WORKLOADS
from ...records import ModelCase
from ..lookup import find_code
from ..model.copies import Copy, Model
from .base import Workload


def find(case: ModelCase) -> type[Workload]:
    """Imports and returns the class that the catalog names for the case's mode."""
    return cast(type[Workload], find_code("workloads", WORKLOADS[case.mode].code))


def workload(copy: Copy, case: ModelCase, candidate: Model | None = None) -> Workload:
    """Returns a workload that runs `candidate`, or without one, the copy's model in eager."""
    return find(case).create(copy, case, candidate)
