"""Holds what is known of this tree and the base, and makes each further run when it is needed.

A *native* run is in the case's own dtype. A *wide* run is in float64 or, if the base can't run in
that, in float32. Reading one of the cached properties may run the model.
"""

import functools
import traceback
from contextlib import suppress
from dataclasses import dataclass

import torch

from ..correctness.rules import Rules
from ..correctness.trace import Call
from ..model.copies import Model
from ..model.leaves import is_inexact
from ..model.snapshot import Recording, Role
from ..process.failures import headline
from .bits import BitDifferences, compare_bits
from .error_measures import UNFAITHFUL, is_faithful
from .handover import Handover
from .manifest import Manifest
from .matching import Match
from .mathematics import COARSE, FINE
from .module_errors import module_errors
from .runs import Run, Runs
from .scope import Scope


@dataclass
class Sides:
    runs: Runs  # makes this tree's runs, on the base's weights and inputs
    handover: Handover
    match: Match
    before: Recording  # the base's native run
    now: Run  # this tree's native run
    no_wide_run: str = ""  # why this tree's wide run failed, once it has been tried

    @property
    def base(self) -> Manifest:
        return self.handover.base

    @functools.cached_property
    def scope(self) -> Scope:
        return Scope(self.now.recording, self.handover.kept, self.base.run_to_run_noise)

    @functools.cached_property
    def bits(self) -> BitDifferences:
        """Returns how the native runs differ, or nothing if they could not share their inputs."""
        if not self.handover.takes_inputs:
            return BitDifferences()
        return compare_bits(self.now.recording, self.before, self.scope)

    @functools.cached_property
    def model(self) -> Model:
        """Returns a copy of this tree's model that is only looked at, and never called."""
        return self.runs.copy().model

    @functools.cached_property
    def calls(self) -> list[Call]:
        """Returns the calls of this tree's submodules in a native run."""
        return self.runs.trace_calls()

    @functools.cached_property
    def base_wide(self) -> Recording | None:
        """Returns the base's wide run, whose results count as exact."""
        if not self.base.wide:
            return None
        return self.handover.reader.read_recording(self.base.wide.recording, self.handover.renames)

    @functools.cached_property
    def wide(self) -> Run | None:
        """Returns this tree's wide run, in the same dtype as the base's, if both sides have one."""
        if not self.base.wide_dtype:
            return None
        try:
            run = self.runs.wide(self.base.wide_dtype, self.now.recording)
        except Exception as error:
            traceback.print_exc(limit=-1)
            self.no_wide_run = headline(error)
            return None
        if not is_faithful(run.recording, self.now.recording):
            self.no_wide_run = UNFAITHFUL
            return None
        return run

    @property
    def wide_dtype(self) -> torch.dtype | None:
        """Returns the dtype of the wide runs, if both sides have one."""
        return self.base.wide_dtype if self.wide else None

    @functools.cached_property
    def module_errors(self) -> dict[str, float]:
        """Returns the rounding error of each of this tree's submodules, if the base's are known."""
        if self.wide_dtype and self.base.module_errors:
            with suppress(Exception):  # without these, the whole model's error is still judged
                return module_errors(self.runs, self.wide_dtype)
        return {}

    @functools.cached_property
    def tolerance(self) -> float:
        """Returns the usual tolerance of the coarsest dtype among this tree's outputs."""
        dtypes = set()
        for snapshot in self.now.recording:
            if snapshot.role is Role.OUTPUT:
                dtypes |= {leaf.dtype for leaf in snapshot.leaves.values() if is_inexact(leaf)}
        rules = Rules(self.runs.case)
        return max(rules.usual_tolerance(dtype) for dtype in dtypes or {torch.float32})

    @functools.cached_property
    def resolution(self) -> float:
        """Returns the smallest relative change that the comparison can tell from rounding."""
        if not self.wide or not self.base.wide:
            return max(self.tolerance, COARSE)
        # Float32 values that enter both float64 runs alike cancel out.
        has_same_narrow_values = self.wide.narrow_values == set(self.base.wide.narrow_values)
        if self.wide_dtype is torch.float64 and has_same_narrow_values:
            return FINE
        return COARSE
