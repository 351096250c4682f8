"""This tree's part of the comparison: it runs on what the base left, and says how the two differ.

Each passing answer needs its proof. "Identical" is the same bits in everything that is compared.
"Rounding only" is the same mathematics in float64, and close results in the case's own dtype.
"Other random weights" is either of those, on weights or inputs that were drawn in another order.
"""

import traceback
from dataclasses import replace
from pathlib import Path

from ...records import Results, ResultsChange
from ...units import relative_size
from ..model.blind_spots import Fill
from ..model.snapshot import Recording
from ..process.failures import CaseFailed, headline
from . import culprit, first_signature, recipes
from .contract import Breaches, find_breaches
from .depth import errors_by_depth
from .exchange import Reader
from .handover import Handover
from .manifest import Manifest
from .matching import Match, match_with_base
from .mathematics import FINE
from .origins import Origins
from .proofs import Finding, first_failed_proof
from .runs import Run, Runs
from .sides import Sides
from .signature import sign

_MAX_ERROR_LENGTH = 150  # characters of an error within a caveat. A choice, to keep that readable


def compare_with_base(
    runs: Runs, origins: Origins | None, folder: Path, *, has_first_signature: bool = False
) -> ResultsChange:
    """Compares this tree with the base, which has written its part into `folder`.

    `origins` is None if both sides are known to have the same weights and inputs.
    `has_first_signature` says that the baseline holds an acceptance in the first form.
    """
    sides = _run_on_base_values(runs, origins, folder)
    breaches = find_breaches(sides)
    finding = first_failed_proof(sides) or _change_outside_results(sides, breaches)
    change = replace(
        _blocking_change(sides, finding) if finding else _passing_change(sides),
        breaches=(*breaches.of_first_form, *breaches.further),
        caveat=_caveat(sides),
        no_backward=sides.now.no_backward or sides.base.native.no_backward,
    )
    if change.is_bitwise and not change.breaches:
        return change  # there is nothing to accept
    change = replace(change, signature=sign(sides))
    if not has_first_signature:
        return change
    return replace(
        change,
        sketch=first_signature.numbers(sides),
        sketched_breaches=len(breaches.of_first_form),
        resolution=first_signature.resolution(sides),
    )


def _run_on_base_values(runs: Runs, origins: Origins | None, folder: Path) -> Sides:
    """Takes over the base's weights and inputs where they match, and runs this tree on them."""
    reader = Reader(folder)
    base = reader.read_manifest(Manifest)
    runs.copies.fill = Fill(base.fill)
    handover = Handover(reader, base, in_place=runs.copies.shares_weights)
    match = match_with_base(runs, origins, handover)
    runs.adopt = handover.adopt
    before = reader.read_recording(base.native.recording, handover.renames)
    now = _run_natively(runs, handover, match, before)
    return Sides(runs, handover, match, before=before, now=now)


def _run_natively(runs: Runs, handover: Handover, match: Match, before: Recording) -> Run:
    """Runs on the base's inputs or, if the model refuses those, notes that and runs on its own."""
    try:
        return runs.native(leader=before)
    except (CaseFailed, MemoryError):
        raise
    except Exception as error:
        has_other_inputs = any(found.cause is recipes.Cause.INPUTS for found in match.mismatches)
        if not has_other_inputs and not _has_other_keywords(runs, handover):
            raise  # the inputs don't explain it, so it is the comparison's error and no breach
        traceback.print_exc()
        handover.input_error = headline(error.__cause__ or error)
    return runs.native(leader=before)


def _has_other_keywords(runs: Runs, handover: Handover) -> bool:
    """Tells whether the base's samples name other keyword arguments than this tree's."""
    copy = runs.copies.reference()
    base_keywords = [list(sample.kwargs) for sample in handover.adopt(copy).samples]
    own_keywords = [list(sample.kwargs) for sample in copy.samples]
    return base_keywords != own_keywords


def _change_outside_results(sides: Sides, breaches: Breaches) -> Finding | None:
    """Finds what is a change even if the results agree: other weights or inputs, lost gradients."""
    if sides.match.mismatches:
        name = sides.match.mismatches[0].name
        is_in_submodule = "." in name
        where = culprit.of_tensor(name, sides.model, sides.calls) if is_in_submodule else ""
        return Finding(Results.CHANGED, culprit=where)
    if not sides.handover.takes_inputs or breaches.has_lost_gradients:
        return Finding(Results.CHANGED)
    return None


def _blocking_change(sides: Sides, finding: Finding) -> ResultsChange:
    return ResultsChange(
        finding.answer,
        causes=tuple(recipes.sentences(sides.match.mismatches)),
        difference=finding.text,
        size=finding.size,
        allowed=finding.allowed,
        culprit=finding.culprit,
        depth=errors_by_depth(sides, finding.answer),
        is_bitwise=False,
    )


def _passing_change(sides: Sides) -> ResultsChange:
    is_bitwise = not sides.bits.first_value and not sides.match.has_other_rounding
    if sides.match.has_other_draws:
        answer = Results.OTHER_WEIGHTS
    elif is_bitwise:
        answer = Results.IDENTICAL
    else:
        answer = Results.ROUNDING
    return ResultsChange(answer, difference=sides.bits.first_value, is_bitwise=is_bitwise)


def _caveat(sides: Sides) -> str:
    """Says why a small change would not show, if the sides differ and float64 can't settle it."""
    if not sides.bits.roles or sides.resolution <= FINE:
        return ""
    if error := sides.base.no_float64 or sides.no_wide_run:
        cause = f"The model can't run in float64 ({error[:_MAX_ERROR_LENGTH]})"
    else:
        cause = "A table or a kernel that differs is in float32 even in a float64 run"
    return (
        f"{cause}, so a change under {relative_size(sides.resolution)} of a value would not show."
    )
