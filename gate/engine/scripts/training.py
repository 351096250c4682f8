"""Compares a script's optimizer steps with those of a *leader*: the base, or another entry.

The leader runs first, and this side then follows it step by step. Where the two differ, the leader
also follows itself with each weight off by a rounding error, which shows how far rounding carries.
"""

import math
import shutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from ...judge.steps import (
    Difference,
    StepComparison,
    Topic,
    Words,
    are_cut_alike,
    are_equal_alike,
    compare_steps,
    lacks_values,
    may_be_shifted_by_evaluation,
    mean_loss,
    varies_by_itself,
)
from ...protocol.steps import Step, Stepping, Tensors
from ...protocol.watching import Pass
from ...records import Curves, Divergence, Gap, Results, ScriptResults
from ...units import some
from .events import Observed
from .failure import RunFailedError
from .side import ScriptSide

# The bytes that a leader first leaves. A choice: they are written in about a second, and are enough
# for a small model. A larger one only leaves its tensors if the hashes differ.
_FIRST_ROOM = 2**28
_DISK_SHARE = 0.5  # of the free space that it may then fill. A choice: the script needs some too
_DEPENDS_ON_DRAWS = (Topic.DRAWS, Topic.LOSS, Topic.GRADIENTS)


@dataclass(frozen=True)
class _Runs:
    """One run of each side, under the same orders."""

    stepping: Stepping
    led: Observed
    own: Observed

    @property
    def draw_other_masks(self) -> bool:
        """Whether they cut their batches otherwise, so that their random numbers can't match."""
        draws = any(step.draws for step in (*self.own.steps, *self.led.steps))
        return draws and not are_cut_alike(self.own.steps, self.led.steps)


@dataclass(frozen=True)
class TrainingComparison:
    follower: ScriptSide
    leader: ScriptSide
    same_as: str = ""  # the leader's entry, if it is not the base

    async def run(self) -> tuple[ScriptResults, Observed]:
        """Returns how the two compare, and what the follower showed."""
        runs = await self._run_comparably()
        found = await self._judge(runs)
        gap = found.gap or self._gap_between_entries(runs, found.difference)
        own, led = runs.own, runs.led
        results = ScriptResults(
            answer=None if gap else found.answer,
            divergences=(_divergence(found.difference),) if found.difference and not gap else (),
            tensors=sum(len(readings) for step in own.steps for readings in step.readings.values()),
            steps=min(own.last_step, led.last_step),
            curves=(_curves("this tree", own.steps), _curves(self.same_as or "base", led.steps)),
            same_as=self.same_as,
            gaps=(gap,) if gap else (),
            notes=tuple(_notes(runs)),
        )
        return results, own

    async def _run_comparably(self) -> _Runs:
        """Runs both sides as they are, and again wherever that can't settle the comparison."""
        runs = await self._run_both(Stepping(limit=self.follower.case.steps, room=_FIRST_ROOM))
        if self.same_as and runs.draw_other_masks:
            runs = await self._run_both(replace(runs.stepping, has_dropout=False), runs)
        if self._is_open(runs) and may_be_shifted_by_evaluation(runs.own.steps, runs.led.steps):
            runs = await self._run_both(replace(runs.stepping, isolates_evaluation=True), runs)
        if self._is_open(runs) and lacks_values(runs.own.steps, runs.led.steps):
            ranks = len({step.rank for step in runs.led.steps})
            room = int(_DISK_SHARE * shutil.disk_usage(runs.led.folder).free) // ranks
            runs = await self._run_both(replace(runs.stepping, room=room), runs)
        return runs

    async def _run_both(self, stepping: Stepping, earlier: _Runs | None = None) -> _Runs:
        if earlier:
            shutil.rmtree(earlier.led.folder)
        led = await self.leader.observe(Pass.HASHES, stepping=stepping)
        own = await self.follower.observe(Pass.HASHES, stepping=_following(stepping, led))
        return _Runs(stepping, led, own)

    def _is_open(self, runs: _Runs) -> bool:
        """Tells whether the two differ, and that may yet turn out to be harmless."""
        found = compare_steps(runs.own.steps, runs.led.steps, [], self._words)
        return bool(found.gap or (found.difference and not found.difference.is_certain))

    async def _judge(self, runs: _Runs) -> StepComparison:
        own, led = runs.own.steps, runs.led.steps
        if not led:
            cause = f"{self._leaders_name} never stepped an optimizer"
            gap = Gap(cause, "Check that the command trains, or remove `steps`.")
            return StepComparison(None, gap=gap)
        found = compare_steps(own, led, [], self._words)
        has_other_draws = False
        if found.difference and found.difference.topic is Topic.INITIAL:
            has_other_draws = are_equal_alike(own, led) and await self._has_same_recipes()
            found = compare_steps(own, led, [], self._words, has_other_draws=has_other_draws)
        if not found.difference or found.difference.is_certain:
            return found

        perturbing = replace(_following(runs.stepping, runs.led), perturbs=True)
        noise = (await self.leader.observe(Pass.HASHES, stepping=perturbing)).steps
        if varies_by_itself(noise, led):
            cause = f"{self._leaders_name} trains otherwise each time, even when it is seeded"
            gap = Gap(cause, "Seed whatever draws from the clock or the system.")
            return StepComparison(None, gap=gap)
        compare = partial(
            compare_steps, noise=noise, words=self._words, has_other_draws=has_other_draws
        )
        found, lenient = compare(own, led), compare(own, led, is_same_in_float64=True)
        if _place_of(lenient) == _place_of(found):
            return found
        exact = await self._run_exactly(runs)
        if not exact:
            return found
        in_float64 = compare(exact.own.steps, exact.led.steps)
        return in_float64 if in_float64.difference or in_float64.gap else lenient

    async def _run_exactly(self, runs: _Runs) -> _Runs | None:
        """Runs both on float64's gradients. Returns None if that can't excuse a difference."""
        try:
            exact = await self._run_both(replace(runs.stepping, is_exact=True), runs)
        except RunFailedError:
            return None
        own, led = ({step.dtype for step in side.steps} for side in (exact.own, exact.led))
        return exact if own <= led else None

    async def _has_same_recipes(self) -> bool:
        """Tells whether both build the same weights, once no draw depends on the earlier ones."""
        built = []
        for side in (self.leader, self.follower):
            steps = (await side.observe(Pass.HASHES, stepping=Stepping(by_recipe=True))).steps
            if not steps:
                return False
            built.append(steps[0].tensors(Tensors.WEIGHTS) | steps[0].tensors(Tensors.COPIES))
        leaders, own = built
        return all(own[name] == leaders[name] for name in own.keys() & leaders.keys())

    def _gap_between_entries(self, runs: _Runs, difference: Difference | None) -> Gap | None:
        """Says why two entries can't be compared. Against the base, these would be changes."""
        if not self.same_as:
            return None
        if not difference:
            commands = len(self.follower.commands)
            if runs.own.has_stopped and runs.own.steps[-1].command < commands - 1:
                cause = f"it had made its {runs.own.last_step} steps before its last command began"
                return Gap(cause, f"Raise the `steps` of `{self.same_as}`.")
        elif difference.topic is Topic.EXAMPLES:
            cause = f"the two runs can't be compared: {difference.summary}"
            return Gap(cause, "Have both read the same examples in each step.")
        elif difference.topic in _DEPENDS_ON_DRAWS and runs.draw_other_masks:
            cause = "the two runs can't be compared: the model draws random numbers for each batch"
            return Gap(cause, "Switch off what draws them, such as stochastic depth, in both.")
        return None

    @property
    def _words(self) -> Words:
        return Words(f"in `{self.same_as}`" if self.same_as else "on the base")

    @property
    def _leaders_name(self) -> str:
        return f"`{self.same_as}`" if self.same_as else "the base"


def _following(stepping: Stepping, led: Observed) -> Stepping:
    return replace(stepping, leader=str(led.folder), room=0)


def _place_of(found: StepComparison) -> tuple[int | None, Topic] | None:
    return (found.difference.step, found.difference.topic) if found.difference else None


def _divergence(difference: Difference) -> Divergence:
    return Divergence(
        Results.CHANGED,
        summary=difference.summary,
        detail=difference.detail,
        size=difference.size,
        allowed=difference.allowed,
        step=difference.step,
    )


def _notes(runs: _Runs) -> Iterator[str]:
    if not runs.stepping.has_dropout:
        yield "Dropout was switched off in both runs."
    if runs.stepping.isolates_evaluation:
        yield "The random generators were put back after each evaluation, in both runs."
    renamed = [name for step in runs.own.steps for name, old in step.renamed.items() if name != old]
    if renamed:
        yield f"Known by their values, as they had other names before: {some(renamed)}."


def _curves(name: str, steps: list[Step]) -> Curves:
    """Takes each step from the first optimizer to make it, and the rate from its first group."""
    by_number: dict[int, list[Step]] = defaultdict(list)
    for step in steps:
        if not step.is_ending:
            by_number[step.number].append(step)
    losses, norms, rates = [], [], []
    for first, *others in by_number.values():
        loss = mean_loss([first, *(step for step in others if step.position == first.position)])
        losses.append(math.nan if loss is None else loss)
        norms.append(math.nan if first.gradient_norm is None else first.gradient_norm)
        rates.append(float(first.settings[0].get("lr", "nan").partition(",")[0]))
    return Curves(name, tuple(losses), tuple(norms), tuple(rates))
