"""How the runs that users make differ, before any rounding is allowed for."""

from dataclasses import dataclass, field

from ...records import Status
from ..correctness.closeness import gap, typical_size
from ..correctness.compare import Difference, Fault, Pair, compare
from ..correctness.exact import describe_elements, element_problem
from ..model.leaves import is_inexact
from ..model.snapshot import Recording, Role
from ..process.failures import CaseFailed
from . import backward
from .recipes import NAMES
from .scope import OTHER_BITS, Scope


@dataclass
class Bits:
    roles: set[Role] = field(default_factory=set)  # in which any leaf differs
    output_moments: set[str] = field(default_factory=set)  # at which an output does
    first: str = ""  # the first leaf of the case's own calls that does, unless it always does
    form: str = ""  # the first output of another form
    overwritten: str = ""  # the first output that a later call now writes to
    other: Difference | None = None  # the first of the rest that no rounding explains


def compare_bits(now: Recording, before: Recording, scope: Scope) -> Bits:
    bits = Bits()
    for difference in compare(now, before, scope):
        pair, problem = difference
        role, moment = pair.snapshot.key
        if problem.fault is Fault.UNREADABLE:
            if role is Role.OUTPUT:  # an input may well be a function
                raise CaseFailed(Status.NOT_RUN, difference.text)
            continue
        if role is Role.OVERWRITTEN:
            bits.overwritten = bits.overwritten or f"`{pair.path}`"
            continue
        bits.roles.add(role)
        if role is Role.OUTPUT:
            bits.output_moments |= {moment, backward.MOMENT}
        if problem.fault is Fault.FORM and role is Role.OUTPUT:
            bits.form = bits.form or difference.text
        elif problem is not OTHER_BITS:
            bits.other = bits.other or difference
        elif moment != backward.MOMENT and not scope.noise(pair):
            bits.first = bits.first or f"{pair.name} {_describe(pair)}"
    return bits


def _describe(pair: Pair) -> str | None:
    now, before = pair.actual, pair.expected
    if not is_inexact(now):
        return element_problem(now, before, NAMES)
    found = gap(now, before, typical_size(before), limit=0)
    return describe_elements(now, before, found.worst_index, found.beyond, NAMES)
