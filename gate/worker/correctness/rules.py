"""Looks up which of the spec's `outputs` rules and which tolerance apply to a tensor.

A tensor is known by its role, such as output or gradient, and its path, such as `output.logits`.
A tolerance bounds |actual - expected| / (|expected| + the tensor's typical size).
"""

import re
from dataclasses import dataclass

import torch

from ...catalog.backends import BACKENDS
from ...globs import expression
from ...records import ANY_DTYPE, DType, ModelCase, OutputRule
from ..model.snapshot import Role

# Choices. A lower one catches smaller faults, but more healthy models then exceed it, and need
# further eager runs to pass.
_TOLERANCES = {
    torch.float64: 1e-9,
    torch.float32: 1e-4,  # about 800 times its machine epsilon
    torch.float16: 4e-3,  # about 4 times
}
# For bfloat16 and coarser dtypes. The same choice, at about 2.5 times bfloat16's machine epsilon.
_COARSE_TOLERANCE = 2e-2

_NO_RULE = OutputRule("")
_ROLES_WITH_OUTPUT_PATHS = (Role.OUTPUT, Role.ALIASING, Role.OVERWRITTEN)
_RESULT_ROLES = (Role.OUTPUT, Role.LOSS, Role.GRADIENT)


def default_tolerance(dtype: torch.dtype) -> float:
    return _TOLERANCES.get(dtype.to_real(), _COARSE_TOLERANCE)


def matches(rule: OutputRule, path: str) -> bool:
    """Returns whether the rule's pattern names the output at `path`, or a container around it.

    The pattern may leave out the leading `output`, and a bare number such as `0` means `[0]`.
    """
    glob = f"[{rule.pattern}]" if rule.pattern.isdigit() else rule.pattern
    return bool(re.match(rf"(output\.?)?{expression(glob)}($|[.\[])", path))


@dataclass(frozen=True)
class Rules:
    """What a case's settings say about each of its tensors."""

    case: ModelCase
    unseen: tuple[Role, ...] = ()  # side effects that the backend or device doesn't show

    @property
    def may_be_lossy(self) -> bool:
        """Built-in backends are meant to be exact. A user's own, or an ONNX file, may not be."""
        return self.case.backend.use not in BACKENDS or bool(self.case.onnx_file)

    def rule(self, role: Role, path: str) -> OutputRule:
        """Returns the first `outputs` rule that matches, or else one that sets nothing."""
        if role in _ROLES_WITH_OUTPUT_PATHS:
            for rule in self.case.outputs:
                if matches(rule, path):
                    return rule
        return _NO_RULE

    def ignores(self, role: Role, path: str) -> bool:
        return self.rule(role, path).ignore or role in self.unseen

    def allows_nan(self, role: Role, path: str) -> bool:
        if role not in _RESULT_ROLES:  # in an input, for one, NaN may stand for a missing value
            return True
        return self.case.allow_nan or self.rule(role, path).allow_nan

    def usual_tolerance(self, dtype: torch.dtype) -> float:
        """Returns the default for `dtype`, or for the case's autocast dtype if that is coarser."""
        under_autocast = getattr(torch, self.case.autocast) if self.case.autocast else dtype
        return max(default_tolerance(dtype), default_tolerance(under_autocast))

    def tolerance(self, role: Role, path: str, dtype: torch.dtype) -> float:
        """Returns the tolerance of the output's rule, or else the case's, or else the usual one."""
        dtype_name = self._name_in_spec(dtype)
        for by_dtype in (self.rule(role, path).tolerance, self.case.tolerance):
            tolerance = by_dtype.get(dtype_name, by_dtype.get(ANY_DTYPE))
            if tolerance is not None:
                return tolerance
        return self.usual_tolerance(dtype)

    def _name_in_spec(self, dtype: torch.dtype) -> str:
        """Returns the dtype that the case computes in, which a tensor's own need not be."""
        if self.case.autocast:
            return self.case.autocast
        if self.case.dtype is not DType.DEFAULT:
            return self.case.dtype
        return str(dtype.to_real()).removeprefix("torch.")
