"""Which of the spec's rules and tolerances applies to a tensor."""

import re
from dataclasses import dataclass

import torch

from ...catalog.backends import BACKENDS
from ...globs import expression
from ...records import ANY_DTYPE, DType, ModelCase, OutputRule
from ..model.snapshot import Role

# Relative to an element's size plus its tensor's typical size.
_TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 4e-3}
_COARSE_TOLERANCE = 2e-2  # bfloat16 and below
_DEFAULT = OutputRule("")
_ABOUT_OUTPUTS = (Role.OUTPUT, Role.ALIASING, Role.OVERWRITTEN)


def default_tolerance(dtype: torch.dtype) -> float:
    return _TOLERANCES.get(dtype.to_real(), _COARSE_TOLERANCE)


def matches(rule: OutputRule, path: str) -> bool:
    """A pattern names an output or one around it, and may leave out the leading `output`."""
    glob = f"[{rule.pattern}]" if rule.pattern.isdigit() else rule.pattern
    return bool(re.match(rf"(output\.?)?{expression(glob)}($|[.\[])", path))


@dataclass(frozen=True)
class Rules:
    case: ModelCase
    unseen: tuple[Role, ...] = ()  # what the candidate's backend or device doesn't show

    @property
    def may_be_lossy(self) -> bool:
        """Our own backends are meant to be exact. A user's own, or their ONNX file, may not be."""
        return self.case.backend.use not in BACKENDS or bool(self.case.onnx_file)

    def rule(self, role: Role, path: str) -> OutputRule:
        rules = self.case.outputs if role in _ABOUT_OUTPUTS else ()
        return next((rule for rule in rules if matches(rule, path)), _DEFAULT)

    def ignores(self, role: Role, path: str) -> bool:
        return self.rule(role, path).ignore or role in self.unseen

    def allows_nan(self, role: Role, path: str) -> bool:
        if role not in (Role.OUTPUT, Role.LOSS, Role.GRADIENT):  # NaN may stand for a missing input
            return True
        return self.case.allow_nan or self.rule(role, path).allow_nan

    def usual_tolerance(self, dtype: torch.dtype) -> float:
        under_autocast = getattr(torch, self.case.autocast) if self.case.autocast else dtype
        return max(default_tolerance(dtype), default_tolerance(under_autocast))

    def tolerance(self, role: Role, path: str, dtype: torch.dtype) -> float:
        own = str(dtype.to_real()).removeprefix("torch.")
        name = self.case.autocast or (own if self.case.dtype is DType.DEFAULT else self.case.dtype)
        for table in (self.rule(role, path).tolerance, self.case.tolerance):
            if (tolerance := table.get(name, table.get(ANY_DTYPE))) is not None:
                return tolerance
        return self.usual_tolerance(dtype)
