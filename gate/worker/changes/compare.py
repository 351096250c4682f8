"""This tree's part: it runs on what the base left, and says how the two differ.

Each passing answer needs its proof. "Identical" is the same bits in every leaf. "Rounding only" is
the same mathematics in a wide run, and also a close result in the run that users make.
"""

import functools
import traceback
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from ...catalog.workloads import TRAINING
from ...records import Results, ResultsChange, Signature
from ..correctness.compare import Difference, Fault, compare
from ..correctness.rules import Rules
from ..correctness.trace import Call
from ..model.blind_spots import Fill
from ..model.copies import Model
from ..model.leaves import is_inexact
from ..model.snapshot import Recording, Role
from ..process.failures import CaseFailed, headline
from . import contract, culprit, independent, mathematics, recipes, signature
from .bits import Bits, compare_bits
from .exchange import Reader
from .first_signature import first_sketch
from .handover import Handover
from .mathematics import SameMathematics
from .module_errors import first_loss, module_errors
from .origins import Origins
from .record import Manifest
from .rounding import Rounding, is_faithful
from .runs import Run, Runs
from .scope import Scope
from .tie_slack import tie_slack
from .weights import checkpoint, generation_settings, named_weights, ties


@dataclass(frozen=True)
class _Finding:
    answer: Results
    text: str = ""
    size: float | None = None
    allowed: float | None = None
    culprit: str = ""


def compare_with_base(
    runs: Runs, origins: Origins | None, folder: Path, has_first_signature: bool = False
) -> ResultsChange:
    """`origins` is None where both sides are known to have the same weights and inputs."""
    reader = Reader(folder)
    base = reader.manifest(Manifest)
    runs.copies.fill = Fill(base.fill)
    handover = Handover(reader, base, in_place=runs.copies.shares_weights)
    handover.fit(runs, origins)
    runs.adopt = handover
    before = reader.recording(base.native.recording, handover.renames)
    now = _run_natively(runs, handover, before)
    return _Sides(runs, handover, base, before, now).change(has_first_signature)


def _run_natively(runs: Runs, handover: Handover, before: Recording) -> Run:
    """An error that the base's inputs don't explain is one of our making, and so no breach."""
    try:
        return runs.native(before)
    except (CaseFailed, MemoryError):
        raise
    except Exception as error:
        has_other_inputs = any(m.cause is recipes.Cause.INPUTS for m in handover.mismatches)
        if not has_other_inputs and not _names_other_arguments(runs, handover):
            raise
        traceback.print_exc()
        handover.refusal = headline(error.__cause__ or error)
    return runs.native(before)


def _names_other_arguments(runs: Runs, handover: Handover) -> bool:
    own = runs.copies.reference()
    return [list(s.kwargs) for s in handover(own).samples] != [list(s.kwargs) for s in own.samples]


@dataclass
class _Sides:
    runs: Runs
    handover: Handover
    base: Manifest
    before: Recording
    now: Run
    problem: str = ""  # why there is no float64 run

    def change(self, has_first_signature: bool) -> ResultsChange:
        handover, bits = self.handover, self._bits
        breaches, further = self._breaches()
        causes = tuple(recipes.sentences(handover.mismatches))
        same = Results.OTHER_WEIGHTS if handover.has_other_draws else Results.IDENTICAL
        if same is Results.IDENTICAL and (handover.has_other_rounding or bits.first):
            same = Results.ROUNDING
        found = ResultsChange(
            same,
            is_bitwise=not bits.first and not handover.has_other_rounding,
            no_backward=self.now.no_backward or self.base.native.no_backward,
        )
        finding = self._judge() if bits.roles or self.base.draws_random_numbers else None
        if not finding and (causes or not handover.takes_inputs):
            name = handover.mismatches[0].name if handover.mismatches else ""
            finding = _Finding(Results.CHANGED, culprit=self._owner(name) if "." in name else "")
        if not finding and self._lost_gradients:
            finding = _Finding(Results.CHANGED)
        if finding:
            found = replace(
                found,
                answer=finding.answer,
                causes=causes,
                difference=finding.text,
                size=finding.size,
                allowed=finding.allowed,
                culprit=finding.culprit,
                is_bitwise=False,
            )
        else:
            found = replace(found, difference=bits.first)
        found = replace(
            found, breaches=(*breaches, *further), caveat=self._caveat(bool(bits.roles))
        )
        if found.is_bitwise and not found.breaches:
            return found
        found = replace(found, signature=self._signature())
        if has_first_signature:
            precision = self._precision if self._wide else None
            found = replace(
                found,
                sketch=first_sketch(self.runs, handover, precision, self.now.recording),
                sketched_breaches=len(breaches),
                resolution=3
                * (mathematics.FINE if precision is torch.float64 else self._tolerance),
            )
        return found

    def _breaches(self) -> tuple[list[str], list[str]]:
        """Those that the first form of acceptance knows of, and the others."""
        before, now, bits = self.before, self.now.recording, self._bits
        in_build = contract.in_build(self.runs.copy(), self.base, self.handover.renames)
        breaches = [*self.handover.breaches, *in_build]
        if self.handover.refusal:
            breaches.append(f"it no longer takes the base's inputs: {self.handover.refusal}")
        further = list(contract.other_types(before, now))
        modes = self.base.modes, self.runs.copies.modes_as_built
        further += contract.left_in_training(*modes, self.runs.case.mode)
        settings = generation_settings(self._model, self.runs.case)
        further += contract.other_generation(self.base.generation, settings)
        (breaches if self.runs.case.mode == TRAINING else further).extend(self._lost_gradients)
        breaches += contract.lost_outputs(before, now)
        if bits.form:
            breaches.append(f"the output changed in form: {bits.form}")
        is_random = self.runs.draws_random_numbers and not self.base.draws_random_numbers
        if is_random and Role.OUTPUT in bits.roles and self.runs.case.mode != TRAINING:
            breaches.append(
                "inference has become random: the same call now gives other results each time"
            )
        if bits.overwritten:
            further.append(f"a call overwrites the results of the one before: {bits.overwritten}")
        return breaches, further

    def _judge(self) -> _Finding | None:
        """The first proof that fails."""
        bits = self._bits
        if not bits.roles:
            return self._other_draws()
        if changed := self._other_mathematics():
            return changed
        if bits.form:
            return _Finding(Results.CHANGED)
        if bits.other:
            return self._finding(bits.other, Results.CHANGED, self._culprit([bits.other]))
        return self._beyond_rounding() or self._less_precise_module() or self._other_draws()

    def _other_mathematics(self) -> _Finding | None:
        if not (self._wide and self._exact and self.handover.takes_inputs):
            return None
        scope = replace(self._scope, now=self._wide.recording)
        rule = SameMathematics(scope, self._resolution, self.before)
        found = (
            difference
            for difference in compare(self._wide.recording, self._exact, rule)
            if difference.problem.fault is Fault.VALUE
        )
        if not (first := next(found, None)):
            return None
        differences = [first]
        if first.pair.snapshot.role is Role.GRADIENT:
            differences += (_light(d) for d in found if d.pair.snapshot is first.pair.snapshot)
        return self._finding(first, Results.CHANGED, self._culprit(differences))

    def _other_draws(self) -> _Finding | None:
        """What equal draws can't show."""
        before, now = self.base.native.draws, self.now.draws
        if not self.base.draws_random_numbers or not self.handover.takes_inputs:
            return None
        for kind in sorted(before | now):
            if (old := before.get(kind, 0)) != (new := now.get(kind, 0)):
                counts = recipes.NAMES.contrast(f"{new} {kind} numbers", old)
                return _Finding(Results.CHANGED, f"Its calls draw {counts}")
        expected = self.handover.reader.recording(self.base.independent, {})
        found = independent.difference(self.runs, expected, self.now.recording, self.before)
        return found and self._finding(found, Results.CHANGED, self._owner(""))

    def _beyond_rounding(self) -> _Finding | None:
        moments = [snapshot.moment for snapshot in self.before]
        if self.runs.case.mode == TRAINING:  # the first step leaves weights that differ by rounding
            moments = [moment for moment in moments if moment.endswith("call 1")]
        rule = Rounding(
            self._scope,
            Rules(self.runs.case),
            self._exact,
            functools.cache(
                lambda: tie_slack(self.runs, self.base, self.before, self.now, self._wide)
            ),
            is_coarse=self._resolution > mathematics.FINE,
            exact_moments=set(moments),
            other_outputs=self._bits.output_moments,
            own_error=self.base.module_errors.get("", 0.0),
        )
        found = (
            difference
            for difference in compare(self.now.recording, self.before, rule)
            if difference.problem.fault in (Fault.VALUE, Fault.PRECISION)
        )
        if not (first := next(found, None)):
            return None
        where = ""
        if self.base.wide:
            where = culprit.of_lost_precision(
                self.base.wide.calls, self.base.native.calls, self._calls
            )
        if first.problem.fault is Fault.PRECISION and self._wide:
            return self._finding(first, Results.LESS_PRECISE, where)
        if first.problem.fault is Fault.PRECISION:
            first = first._replace(problem=replace(first.problem, error=None, allowed=None))
        return self._finding(first, Results.CHANGED, where or self._culprit([first]))

    def _less_precise_module(self) -> _Finding | None:
        if Role.OUTPUT not in self._bits.roles:
            return None
        if not (loss := first_loss(self._module_errors, self.base.module_errors)):
            return None
        errors = recipes.NAMES.contrast(f"{loss.now:.1e}", f"{loss.before:.1e}")
        module = f"`{loss.path}`" if loss.path else "the model"
        return _Finding(
            Results.LESS_PRECISE,
            f"On the same inputs, {module} has an error of {errors}",
            loss.now / loss.before,
            loss.allowed,
            culprit.of_module(loss.path, self._model, self._calls),
        )

    @staticmethod
    def _finding(difference: Difference, answer: Results, where: str) -> _Finding:
        problem = difference.problem
        return _Finding(answer, difference.text, problem.error, problem.allowed, where)

    def _culprit(self, differences: list[Difference]) -> str:
        pair = differences[0].pair
        if pair.snapshot.role is Role.GRADIENT:
            return culprit.of_gradients((d.pair for d in differences), self._model, self._calls)
        if pair.snapshot.role not in (Role.OUTPUT, Role.LOSS, Role.INPUT):
            return self._owner(pair.path)
        found = ""
        if self._wide and self.base.wide:
            found = culprit.of_outputs(
                self.base.wide.calls, self._wide.calls, self._resolution / 10
            )
        found = found or culprit.of_outputs(
            self.base.native.calls, self._calls, self._tolerance / 10
        )
        return found or self._owner("")

    def _owner(self, tensor: str) -> str:
        return culprit.of_tensor(tensor, self._model, self._calls)

    def _caveat(self, was_rounded: bool) -> str:
        if not was_rounded or self._resolution <= mathematics.FINE:
            return ""
        cause = "A table or a kernel that differs is in float32 even in a float64 run"
        if problem := self.base.problem or self.problem:
            cause = f"The model can't run in float64 ({problem:.150})"
        return f"{cause}, so a change under {self._resolution:.0e} of a value would not show."

    def _signature(self) -> Signature:
        copy = self.runs.copy()
        keys = {k: tuple(getattr(v, "shape", ())) for k, v in checkpoint(copy.model).items()}
        facts = (
            sorted(keys.items()),
            sorted(map(sorted, ties(copy.model))),
            sorted(copy.dropout.items()),
            sorted(generation_settings(copy.model, self.runs.case).items()),
            sorted(self.runs.copies.modes_as_built.items()),
            sorted(self.now.draws.items()),
            (bool(self.handover.breaches), self.handover.takes_inputs),
        )
        is_fine = self._wide and self._precision is torch.float64
        found = signature.sign(
            self.now.recording,
            self._wide.recording if self._wide else None,
            facts,
            self.handover.mismatches,
            given=self.base.given,
            resolution=mathematics.FINE if is_fine else self._tolerance / 10,
        )
        return replace(found, module_error=max(self._module_errors.values(), default=0.0))

    @functools.cached_property
    def _bits(self) -> Bits:
        if not self.handover.takes_inputs:
            return Bits()
        return compare_bits(self.now.recording, self.before, self._scope)

    @functools.cached_property
    def _lost_gradients(self) -> list[str]:
        if self.now.no_backward:
            return []
        weights = named_weights(self._model)
        return list(contract.lost_gradients(self.before, self.now.recording, weights))

    @functools.cached_property
    def _scope(self) -> Scope:
        return Scope(self.now.recording, self.handover.kept, self.base.unsteady)

    @functools.cached_property
    def _model(self) -> Model:
        return self.runs.copy().model

    @functools.cached_property
    def _calls(self) -> list[Call]:
        return self.runs.calls()

    @property
    def _precision(self) -> torch.dtype | None:
        return vars(torch)[self.base.precision] if self.base.precision else None

    @functools.cached_property
    def _exact(self) -> Recording | None:
        """The base's wide run."""
        if not self.base.wide:
            return None
        return self.handover.reader.recording(self.base.wide.recording, self.handover.renames)

    @functools.cached_property
    def _wide(self) -> Run | None:
        if not self._precision:
            return None
        try:
            run = self.runs.wide(self._precision, self.now.recording)
        except Exception as error:
            traceback.print_exc(limit=-1)
            self.problem = headline(error)
            return None
        if not is_faithful(run.recording, self.now.recording):
            self.problem = "its results there are nothing like its own"
            return None
        return run

    @functools.cached_property
    def _module_errors(self) -> dict[str, float]:
        if self._wide and self._precision and self.base.module_errors:
            with suppress(Exception):  # the whole model's error still judges
                return module_errors(self.runs, self._precision)
        return {}

    @functools.cached_property
    def _tolerance(self) -> float:
        outputs = (s for s in self.now.recording if s.role is Role.OUTPUT)
        dtypes = {t.dtype for s in outputs for t in s.leaves.values() if is_inexact(t)}
        return max(map(Rules(self.runs.case).usual_tolerance, dtypes or {torch.float32}))

    @functools.cached_property
    def _resolution(self) -> float:
        """The smallest change that shows."""
        if not (self._wide and self.base.wide):
            return max(self._tolerance, mathematics.COARSE)
        is_fine = self._precision is torch.float64 and self._wide.coarse == set(
            self.base.wide.coarse
        )
        return mathematics.FINE if is_fine else mathematics.COARSE


def _light(difference: Difference) -> Difference:
    return difference._replace(pair=difference.pair._replace(actual=None, expected=None))
