"""Finds where this tree's recording differs from the base's, before any rounding is allowed for."""

from dataclasses import dataclass, field

from ...records import Status
from ..correctness.closeness import gap, typical_size
from ..correctness.compare import Difference, Fault, Pair, compare
from ..correctness.exact import describe_elements, element_problem
from ..model.leaves import is_inexact
from ..model.snapshot import Recording, Role
from ..process.failures import CaseFailed
from . import backward
from .scope import OTHER_BITS, SIDE_NAMES, Scope


@dataclass
class BitDifferences:
    """What differs between two recordings. Each field is empty if nothing of its kind does."""

    roles: set[Role] = field(default_factory=set)  # the roles in which any leaf differs
    # The moments at which an output differs. If there is any, the backward pass is among them.
    output_moments: set[str] = field(default_factory=set)
    # Describes the first leaf with other values, leaving out the added backward pass and the
    # leaves that differ between two runs of the base.
    first_value: str = ""
    first_form: str = ""  # describes the first output of another structure, shape or dtype
    first_overwritten: str = ""  # names the first output that only this tree's next call writes to
    # The first other difference that no rounding can explain, such as a new NaN.
    first_unexplained: Difference | None = None


def compare_bits(now: Recording, before: Recording, scope: Scope) -> BitDifferences:
    """Sorts the differences by kind. Raises `CaseFailed` if an output can't be read."""
    found = BitDifferences()
    for difference in compare(now, before, scope):
        pair, problem = difference
        role, moment = pair.snapshot.key
        if problem.fault is Fault.UNREADABLE:
            if role is Role.OUTPUT:  # an input may well be a function
                raise CaseFailed(Status.NOT_RUN, difference.text)
            continue
        if role is Role.OVERWRITTEN:
            if not found.first_overwritten:
                found.first_overwritten = f"`{pair.path}`"
            continue
        found.roles.add(role)
        if role is Role.OUTPUT:
            found.output_moments |= {moment, backward.MOMENT}
        if problem.fault is Fault.FORM and role is Role.OUTPUT:
            if not found.first_form:
                found.first_form = difference.text
        elif problem is not OTHER_BITS:
            if not found.first_unexplained:
                found.first_unexplained = difference
        elif not found.first_value and moment != backward.MOMENT and not scope.noise(pair):
            found.first_value = f"{pair.name} {_describe_values(pair)}"
    return found


def _describe_values(pair: Pair) -> str | None:
    now, before = pair.actual, pair.expected
    if not is_inexact(now):
        return element_problem(now, before, SIDE_NAMES)
    found = gap(now, before, typical_size(before), limit=0)
    return describe_elements(now, before, found.worst_index, found.beyond, SIDE_NAMES)
