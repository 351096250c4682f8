"""Says how the recordings of some parts differ between this tree and the base, and from where."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from ...protocol.watching import Answer, Examination
from ...records import Results, codec
from ...units import count
from ..changes.mathematics import COARSE
from ..changes.projections import are_among
from ..changes.scope import SIDE_NAMES
from ..process.failures import headline
from .alignment import align
from .calls import SINK
from .culprit import find_culprit
from .proofs import CallPair
from .sides import Side

_CULPRIT_FINENESS = 10  # as for a model: a change may be smaller where it starts


def main(examination_file: str, answers_file: str) -> None:
    examination = codec.loads(Examination, Path(examination_file).read_bytes())
    with Path(answers_file).open("w", encoding="utf-8") as file:
        for part in examination.parts:
            file.write(codec.dumps(examine(part, examination)) + "\n")


def examine(part: str, examination: Examination) -> Answer:
    base, head = Side.read(examination.base, part), Side.read(examination.head, part)
    try:
        answer = _compare(base, head, examination)
    except Exception as error:  # as for a dtype that torch can't compute with
        text = f"a result has other bits, and could not be examined: {headline(error)}"
        answer = Answer(part, Results.CHANGED, text)
    varying = tuple(base.calls[index].name for index in sorted(base.varying))
    return replace(answer, part=part, varying=varying)


def _compare(base: Side, head: Side, examination: Examination) -> Answer:
    matches = align(base.calls, head.calls)
    steady = [(old, new) for old, new in matches if old not in base.varying]
    results = Results.IDENTICAL if steady else None
    has_same_state = True
    for old, new in steady:
        if base.calls[old].digest == head.calls[new].digest:
            continue
        call = CallPair(base, head, old, new, examination.is_by_recipe, has_same_state)
        if found := call.first_failed_proof():
            return _explained(found, call, examination)
        if results is Results.IDENTICAL and call.differs():
            results = Results.ROUNDING
        has_same_state = has_same_state and not call.leaves_other_state()
    if lost := _lost_call(base, head, {old for old, _ in matches}):
        tolerance = COARSE / _CULPRIT_FINENESS
        culprit = find_culprit(base.traced(None), head.traced(None), examination.changed, tolerance)
        return Answer("", Results.CHANGED, lost, culprit=culprit)
    return Answer("", results)


def _lost_call(base: Side, head: Side, matched: set[int]) -> str:
    """Describes a function whose results this tree gets less often, as from a shorter loader."""
    before, now = (Counter(call.name for call in side.calls) for side in (base, head))
    for index, call in enumerate(base.calls):
        name = call.name
        is_lost = index not in matched and index not in base.varying and now[name] < before[name]
        if not is_lost or call.is_inner or name == SINK:
            continue
        if call.returns_tensors and head.empty_calls[name] > base.empty_calls[name]:
            return f"`{name}` returns {SIDE_NAMES.contrast('nothing', 'a tensor')}"
        if call.has_tensors and now[name]:
            return f"`{name}` returns {SIDE_NAMES.contrast(count(now[name], 'time'), before[name])}"
    return ""


def _explained(answer: Answer, call: CallPair, examination: Examination) -> Answer:
    """Adds where the difference starts, and whether the order of random draws could explain it."""
    old, new = call.base.exact(call.old), call.head.exact(call.new)
    if not old or not new:
        return answer
    traces = call.base.traced(call.old), call.head.traced(call.new)
    culprit = find_culprit(*traces, examination.changed, call.resolution / _CULPRIT_FINENESS)
    has_other_inputs = not are_among(old.inputs, new.inputs, call.resolution)
    has_other_draws = old.draws != new.draws or (has_other_inputs and new.draws > 0)
    return replace(answer, culprit=culprit, may_be_other_draws=new.has_drawn or has_other_draws)
