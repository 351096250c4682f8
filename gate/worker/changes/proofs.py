"""Tries to prove that this tree's results differ from the base's by no more than rounding.

That takes the same mathematics in float64 (the *wide* runs), close results in the case's own dtype
(the *native* runs), no submodule that has lost precision, and the same use of random numbers. The
first proof that fails gives a `Finding`.
"""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ...catalog.workloads import TRAINING
from ...records import Results
from ..correctness.compare import Difference, Fault, Pair, compare
from ..correctness.rules import Rules
from ..model.snapshot import Recording, Role
from . import culprit, independent
from .mathematics import FINE, SameMathematics
from .module_errors import ALLOWED_FACTOR, first_loss
from .rounding import Rounding, contrast_errors
from .scope import SIDE_NAMES
from .sides import Sides
from .tie_allowance import tie_allowance

# The search for a culprit is so many times finer than the comparison. A choice: a change may be
# smaller where it starts than in the outputs, but too fine a search blames honest rounding.
CULPRIT_FINENESS = 10


@dataclass(frozen=True)
class Finding:
    answer: Results
    text: str = ""  # the first difference
    size: float | None = None  # its error or, for lost precision, the factor by which that rose
    allowed: float | None = None
    culprit: str = ""  # the submodule in which it starts

    @classmethod
    def of(cls, difference: Difference, answer: Results, culprit: str) -> "Finding":
        problem = difference.problem
        return cls(answer, difference.text, problem.error, problem.allowed, culprit)


def first_failed_proof(sides: Sides) -> Finding | None:
    bits = sides.bits
    if not bits.roles:  # the native runs have the same bits
        return _other_use_of_draws(sides)
    if finding := _other_mathematics(sides):
        return finding
    if bits.first_form:
        return Finding(Results.CHANGED)  # the contract's sentence says how
    if difference := bits.first_unexplained:
        return Finding.of(difference, Results.CHANGED, _culprit(sides, difference.pair))
    return _beyond_rounding(sides) or _less_precise_module(sides) or _other_use_of_draws(sides)


def _other_mathematics(sides: Sides) -> Finding | None:
    """Compares the wide runs, if both sides have one."""
    if not sides.wide or not sides.base_wide or not sides.handover.takes_inputs:
        return None
    scope = replace(sides.scope, now=sides.wide.recording)
    rule = SameMathematics(scope, sides.resolution, native=sides.before)
    differences = (
        difference
        for difference in compare(sides.wide.recording, sides.base_wide, rule)
        if difference.problem.fault is Fault.VALUE
    )
    first = next(differences, None)
    if first is None:
        return None
    snapshot = first.pair.snapshot
    other_gradients = []
    if snapshot.role is Role.GRADIENT:
        other_gradients = [pair.path for pair, _ in differences if pair.snapshot is snapshot]
    return Finding.of(first, Results.CHANGED, _culprit(sides, first.pair, other_gradients))


def _beyond_rounding(sides: Sides) -> Finding | None:
    """Compares the native runs."""
    differences = (
        difference
        for difference in compare(sides.now.recording, sides.before, _rounding_rule(sides))
        if difference.problem.fault in (Fault.VALUE, Fault.PRECISION)
    )
    first = next(differences, None)
    if first is None:
        return None
    base = sides.base
    where = ""
    if base.wide:
        where = culprit.of_lost_precision(base.wide.calls, base.native.calls, sides.calls)
    is_less_precise = first.problem.fault is Fault.PRECISION
    if is_less_precise and sides.wide:
        return Finding.of(first, Results.LESS_PRECISE, where)
    where = where or _culprit(sides, first.pair)
    if is_less_precise:
        # Without a wide run, the same mathematics isn't proved. The factor is no size of a change.
        return Finding(Results.CHANGED, first.text, culprit=where)
    return Finding.of(first, Results.CHANGED, where)


def _rounding_rule(sides: Sides) -> Rounding:
    moments = {snapshot.moment for snapshot in sides.before}
    if sides.runs.case.mode == TRAINING:  # the first step leaves weights that differ by rounding
        moments = {moment for moment in moments if moment.endswith("call 1")}

    @functools.cache
    def allowance() -> Recording:
        return tie_allowance(sides.runs, sides.base, sides.before, sides.now.recording, sides.wide)

    return Rounding(
        scope=sides.scope,
        rules=Rules(sides.runs.case),
        exact=sides.base_wide,
        tie_allowance=allowance,
        is_coarse=sides.resolution > FINE,
        same_weight_moments=moments,
        other_output_moments=sides.bits.output_moments,
        top_level_error=sides.base.module_errors.get("", 0.0),
    )


def _less_precise_module(sides: Sides) -> Finding | None:
    """Compares each submodule's own rounding error, if any output differs."""
    if Role.OUTPUT not in sides.bits.roles:
        return None
    loss = first_loss(sides.module_errors, sides.base.module_errors)
    if loss is None:
        return None
    module = f"`{loss.path}`" if loss.path else "the model"
    errors = contrast_errors(loss.error, loss.base_error)
    return Finding(
        Results.LESS_PRECISE,
        text=f"On the same inputs, {module} has an error of {errors}",
        size=loss.error / loss.base_error,
        allowed=ALLOWED_FACTOR,
        culprit=culprit.of_module(loss.path, sides.model, sides.calls),
    )


def _other_use_of_draws(sides: Sides) -> Finding | None:
    """Finds what the other runs can't show, since their draws of one kind and size are equal."""
    base = sides.base
    if not base.draws_random_numbers or not sides.handover.takes_inputs:
        return None
    for distribution in sorted(base.native.draws | sides.now.draws):
        old = base.native.draws.get(distribution, 0)
        new = sides.now.draws.get(distribution, 0)
        if old != new:
            counts = SIDE_NAMES.contrast(f"{new} {distribution} numbers", old)
            return Finding(Results.CHANGED, f"Its calls draw {counts}")
    expected = sides.handover.reader.read_recording(base.independent_call, renames={})
    found = independent.find_difference(sides.runs, expected, sides.now.recording, sides.before)
    if found is None:
        return None
    return Finding.of(found, Results.CHANGED, _whole_model(sides))


def _culprit(sides: Sides, pair: Pair, other_gradients: Iterable[str] = ()) -> str:
    """Names the submodule in which the difference in a leaf starts."""
    role = pair.snapshot.role
    if role is Role.GRADIENT:
        return culprit.of_gradients([pair.path, *other_gradients], sides.model, sides.calls)
    if role not in (Role.OUTPUT, Role.LOSS, Role.INPUT):
        return culprit.of_tensor(pair.path, sides.model, sides.calls)
    if sides.wide and sides.base.wide:
        tolerance = sides.resolution / CULPRIT_FINENESS
        if found := culprit.of_outputs(sides.base.wide.calls, sides.wide.calls, tolerance):
            return found
    tolerance = sides.tolerance / CULPRIT_FINENESS
    if found := culprit.of_outputs(sides.base.native.calls, sides.calls, tolerance):
        return found
    return _whole_model(sides)


def _whole_model(sides: Sides) -> str:
    return culprit.of_module("", sides.model, sides.calls)
