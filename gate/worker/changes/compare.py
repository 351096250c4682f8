"""This tree's part: it runs on what the base left, and says how the two differ."""

import functools
import math
import traceback
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from ...catalog.workloads import TRAINING
from ...records import Case, Results, ResultsChange
from ...units import some
from ..correctness.closeness import typical_size
from ..correctness.rules import Rules
from ..correctness.trace import Call, describe, find_culprit, source_of
from ..model.blind_spots import generator_for
from ..model.snapshot import Role, Snapshot, is_inexact
from ..model.state import find_state
from ..process.failures import CaseFailed, headline
from . import contract
from .differences import (
    Difference,
    Pair,
    beyond,
    by_key,
    form_difference,
    is_same,
    lost_precision,
    pairs,
)
from .exchange import Reader
from .handover import Handover
from .runs import Runs
from .sketch import SIZE, are_among, is_further, sketch
from .weights import named_tensors

# In float64, a difference below what float32 can hold is rounding, such as a constant's last digit.
_RESOLUTIONS = {torch.float64: 3e-7, torch.float32: 1e-4}
# Where both sides round, a ReLU's kink moves a gradient far more than any output.
_COARSER_GRADIENTS = 100


def compare(runs: Runs, case: Case, folder: Path) -> ResultsChange:
    return _Comparison(runs, case, Reader(folder)).change()


class _Comparison:
    def __init__(self, runs: Runs, case: Case, base: Reader) -> None:
        self._runs, self._case, self._base, self._facts = runs, case, base, base.manifest
        runs.copies.fills = self._facts["fills"]
        runs.adopt = self._handover = Handover(base, runs.random, runs.copies.shares_weights)
        self._copy = self._handover(runs.copies.reference())
        self._breaches = [
            *self._handover.breaches,
            *contract.in_build(self._copy, self._facts, self._handover.renames),
        ]
        self._before = self._theirs("native")
        self._now = self._run_natively()
        self._precision: torch.dtype | None = None
        self._wide, self._calls = self._now, list[Call]()
        self._problem = self._facts["problem"]

    def change(self) -> ResultsChange:
        handover = self._handover
        lost = contract.lost_gradients(
            self._before, self._now, set(named_tensors(self._copy.model))
        )
        self._breaches += contract.in_results(self._before, self._now, lost)
        form = (
            next(filter(None, map(form_difference, self._pairs())), None)
            if handover.takes_inputs
            else None
        )
        self._breaches += [f"the output changed in form: {form}"] if form else []
        differing = next((pair for pair in self._pairs() if not is_same(pair)), None)
        if (
            differing
            and self._runs.draws_random_numbers
            and not self._facts["draws_random_numbers"]
            and self._case.mode != TRAINING
        ):
            self._breaches.append(
                "inference has become random: the same call now gives other results each time"
            )
        same = Results.OTHER_WEIGHTS if handover.has_other_draws else Results.IDENTICAL
        is_same_function = not (differing or handover.edited or lost) and handover.takes_inputs
        if is_same_function and not self._breaches:
            return ResultsChange(same)
        self._run_wide()
        found = ResultsChange(
            same,
            tuple(self._breaches),
            is_bitwise=is_same_function,
            caveat=self._caveat(),
            sketch=self._sketch(),
            resolution=3 * self._resolution,
            given=self._facts["given"],
        )
        return found if is_same_function else self._judge(found, differing, lost, bool(form))

    def _judge(
        self, found: ResultsChange, differing: Pair | None, lost: list[str], has_other_form: bool
    ) -> ResultsChange:
        edited = self._handover.edited
        difference = (
            next(self._changes(), None) if self._handover.takes_inputs and differing else None
        )
        if difference or edited:
            texts = [difference.text] if difference else []
            texts += [
                f"The weights {some(edited)} differ from the base's, whatever the seed."
            ] * bool(edited)
            culprit = self._culprit(difference.pair if difference else None)
            size, allowed = (difference.size, difference.allowed) if difference else (None, None)
            return replace(
                found,
                answer=Results.CHANGED,
                difference="\n".join(texts),
                size=size,
                allowed=allowed,
                culprit=culprit,
            )
        if lost or has_other_form or not self._handover.takes_inputs:
            return replace(found, answer=Results.CHANGED, difference=found.breaches[-1])
        if self._precision and (loss := next(self._losses(), None)):
            return replace(
                found,
                answer=Results.LESS_PRECISE,
                difference=loss.text,
                size=loss.size,
                allowed=loss.allowed,
                culprit=self._first_less_precise(),
            )
        assert differing
        answer = Results.ROUNDING if found.answer is Results.IDENTICAL else found.answer
        rounding = beyond(differing, 0, None, 0)
        return replace(found, answer=answer, difference=rounding.text if rounding else "")

    def _theirs(self, run: str) -> list[Snapshot]:
        """Under this tree's names."""
        names = self._handover.renames
        snapshots = self._base.snapshots(self._facts[run])
        return [
            replace(s, leaves={names.get(k, k): v for k, v in s.leaves.items()}) for s in snapshots
        ]

    def _pairs(self, is_wide: bool = False) -> Iterator[Pair]:
        now, before = (self._wide, self._theirs("wide")) if is_wide else (self._now, self._before)
        return pairs(now, by_key(before, self._base.value), self._handover.unchanged)

    def _run_natively(self) -> list[Snapshot]:
        try:
            return self._runs.native(self._before)
        except (CaseFailed, MemoryError):
            raise
        except Exception as error:
            traceback.print_exc()
            cause = headline(error.__cause__ or error)
            self._breaches.append(f"it no longer takes the base's inputs: {cause}")
            self._handover.takes_inputs = False
            return self._runs.native()

    def _run_wide(self) -> None:
        try:
            if name := self._facts.get("precision"):
                leader = self._before if self._handover.takes_inputs else self._now
                self._wide, self._calls = self._runs.wide(vars(torch)[name], leader)
                self._precision = vars(torch)[name]
        except Exception as error:
            traceback.print_exc(limit=-1)
            self._problem = headline(error)

    @functools.cached_property
    def _resolution(self) -> float:
        if self._precision:
            return _RESOLUTIONS[self._precision]
        outputs = (leaf for s in self._now if s.role is Role.OUTPUT for leaf in s.leaves.values())
        dtypes = {leaf.dtype for leaf in outputs if is_inexact(leaf)} or {torch.float32}
        return max(map(Rules(self._case).usual_tolerance, dtypes))

    def _caveat(self) -> str:
        if self._precision is torch.float64:
            return ""
        return (
            f"The model can't run in float64 ({self._problem:.150}), so a change under"
            f" {self._resolution:.0e} of a value would not show."
        )

    def _changes(self) -> Iterator[Difference]:
        is_fine = self._precision is torch.float64
        noisy = by_key(self._before, self._base.value)

        @functools.cache
        def largest(snapshot: Snapshot) -> float:
            sizes = [typical_size(leaf) for leaf in snapshot.leaves.values() if is_inexact(leaf)]
            is_shared = snapshot.role in (Role.GRADIENT, Role.PARAMETER, Role.BUFFER)
            return max(sizes, default=0) * (1 if is_fine else 1e6 * is_shared)

        for pair in self._pairs(is_wide=bool(self._precision)):
            is_coarse = not is_fine and pair.snapshot.role is Role.GRADIENT
            resolution = min(0.5, self._resolution * (_COARSER_GRADIENTS if is_coarse else 1))
            if found := beyond(
                pair, resolution, noisy(pair.key) if is_fine else None, largest(pair.snapshot)
            ):
                yield found

    def _losses(self) -> Iterator[Difference]:
        """Of training's first step. Gradients count unless rounding may have tipped a ReLU."""
        exact, is_forward_same = by_key(self._theirs("wide"), self._base.value), True
        moments = [s.moment for s in self._now if s.role is Role.OUTPUT]
        first = moments[:1] if self._case.mode == TRAINING else moments
        for pair in (
            pair for pair in self._pairs() if pair.snapshot.moment in first and not is_same(pair)
        ):
            is_forward_same &= pair.snapshot.role is Role.GRADIENT
            if (pair.snapshot.role is Role.OUTPUT or is_forward_same) and (
                loss := lost_precision(pair, exact(pair.key))
            ):
                yield loss

    def _culprit(self, pair: Pair | None) -> str:
        if pair and pair.snapshot.role in (Role.OUTPUT, Role.LOSS, Role.INPUT):
            is_comparable = bool(self._precision) == ("wide" in self._facts)
            calls = self._calls or self._runs.calls()
            share = self._resolution / 10 if is_comparable else 1e-2
            agree = functools.partial(are_among, share=share)
            return find_culprit(self._facts["calls"], calls, agree) or self._owner("")
        if pair and pair.snapshot.role is Role.GRADIENT:  # the backward pass starts at the end
            changed = [d.pair.path for d in self._changes() if d.pair.snapshot is pair.snapshot]
            order = {call["path"]: call["start"] for call in reversed(self._calls)}
            return self._owner(max(changed, key=lambda path: order.get(path.rpartition(".")[0], 0)))
        return self._owner(pair.path if pair else self._handover.edited[0])

    def _first_less_precise(self) -> str:
        exact = {(call["path"], call["number"]): call for call in self._facts["calls"]}
        before = [
            call | {end: (call[end], exact[key][end]) for end in ("inputs", "outputs")}
            for call in self._facts["native_calls"]
            if (key := (call["path"], call["number"])) in exact
        ]
        return find_culprit(before, self._runs.calls(), lambda old, new: not is_further(new, *old))

    def _owner(self, tensor: str) -> str:
        path = tensor.rpartition(".")[0]
        module = find_state(self._copy.model).modules.get(path)
        site = next((call["site"] for call in self._calls if call["path"] == path), "")
        return "" if module is None else describe(path, source_of(module) or site)

    def _sketch(self) -> tuple[float, ...]:
        """Each snapshot weighs alike, and a tensor in it by its size, so noise weighs nothing."""
        total = torch.zeros(SIZE, dtype=torch.float64)
        for snapshot in (s for s in self._wide if s.role is not Role.INPUT):
            parts = {
                k: sketch(v) for k, v in snapshot.leaves.items() if isinstance(v, torch.Tensor)
            }
            if norm := math.hypot(*(part[-1] for part in parts.values())):
                for path, (*numbers, _) in [
                    *parts.items(),
                    ("", [norm * math.log(norm)] * (SIZE + 1)),
                ]:
                    signs = (
                        torch.randint(2, (SIZE,), generator=generator_for(snapshot.name(path))) * 2
                        - 1
                    )
                    total += torch.tensor(numbers, dtype=torch.float64) * signs / norm
        return tuple((total / math.sqrt(len(self._wide))).tolist())
