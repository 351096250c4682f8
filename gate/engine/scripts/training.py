"""Compares a script's optimizer steps with those of a *leader*: the base, or another entry.

The leader runs first, and this side then follows it step by step. Where the two differ, the leader
also follows itself with each weight off by a rounding error, which shows how far rounding carries.
"""

import math
import shutil
from dataclasses import dataclass, replace

from ...judge.steps import Topic, Words, compare_steps, lacks_values, varies_by_itself
from ...protocol.steps import Step, Stepping, Tensors
from ...protocol.watching import Pass
from ...records import Curves, Divergence, Gap, Results, ScriptResults
from .events import Observed
from .side import ScriptSide

# The bytes that a leader first leaves. A choice: they are written in about a second, and are enough
# for a small model. A larger one only leaves its tensors if the hashes differ.
_FIRST_ROOM = 2**28
_DISK_SHARE = 0.5  # of the free space that it may then fill. A choice: the script needs some too


@dataclass(frozen=True)
class TrainingComparison:
    follower: ScriptSide
    leader: ScriptSide
    same_as: str = ""  # the leader's entry, if it is not the base

    async def run(self) -> tuple[ScriptResults, Observed]:
        """Returns how the two compare, and what the follower showed."""
        led, own = await self._lead_and_follow(_FIRST_ROOM)
        if lacks_values(own.steps, led.steps):
            room = int(_DISK_SHARE * shutil.disk_usage(led.folder).free)
            led, own = await self._lead_and_follow(room // len({step.rank for step in led.steps}))
        results = ScriptResults(
            tensors=sum(len(readings) for step in own.steps for readings in step.readings.values()),
            steps=min(own.last_step, led.last_step),
            curves=(_curves("this tree", own.steps), _curves(self._leaders_name, led.steps)),
            same_as=self.same_as,
            notes=() if self._stepping.has_dropout else ("Dropout was switched off in both runs.",),
        )
        if not led.steps:
            cause = f"{self._leaders_name} never stepped an optimizer"
            return _with_gap(
                results, cause, "Check that the command trains, or remove `steps`."
            ), own
        return await self._judge(results, own, led), own

    async def _judge(self, results: ScriptResults, own: Observed, led: Observed) -> ScriptResults:
        words = Words(f"in `{self.same_as}`" if self.same_as else "on the base")
        found = compare_steps(own.steps, led.steps, [], words)
        noise: list[Step] = []
        if found.difference and not found.difference.is_certain:
            noise = await self._measure_noise(led)
            if varies_by_itself(noise, led.steps):
                cause = f"{self._leaders_name} trains otherwise each time, even when it is seeded"
                return _with_gap(
                    results, cause, "Seed whatever draws from the clock or the system."
                )
            found = compare_steps(own.steps, led.steps, noise, words)
        answer = found.answer
        if (
            found.difference
            and found.difference.topic is Topic.INITIAL
            and await self._has_same_recipes()
        ):
            found = compare_steps(own.steps, led.steps, noise, words, has_other_draws=True)
            answer = Results.CHANGED if found.difference else Results.OTHER_WEIGHTS
        if found.unproved:
            return _with_gap(results, found.unproved, "Lower `steps`, or free some space.")
        difference = found.difference
        if not difference:
            return replace(results, answer=answer)
        if self.same_as and difference.topic is Topic.EXAMPLES:
            cause = f"the two runs can't be compared: {difference.summary}"
            return _with_gap(results, cause, "Have both read the same examples in each step.")
        if self.same_as and any(step.is_flattened for step in (*own.steps, *led.steps)):
            cause = "the two runs can't be compared, since FSDP flattens the weights of one"
            return _with_gap(results, cause, "Use `fully_shard`, or compare it with the base.")
        divergence = Divergence(
            Results.CHANGED,
            summary=difference.summary,
            function=str(difference.topic),
            detail=difference.detail,
            size=difference.size,
            allowed=difference.allowed,
            step=difference.step,
        )
        return replace(results, answer=Results.CHANGED, divergences=(divergence,))

    async def _lead_and_follow(self, room: int) -> tuple[Observed, Observed]:
        led = await self.leader.observe(Pass.HASHES, stepping=replace(self._stepping, room=room))
        following = replace(self._stepping, leader=str(led.folder))
        return led, await self.follower.observe(Pass.HASHES, stepping=following)

    async def _measure_noise(self, led: Observed) -> list[Step]:
        stepping = replace(self._stepping, leader=str(led.folder), perturbs=True)
        return (await self.leader.observe(Pass.HASHES, stepping=stepping)).steps

    async def _has_same_recipes(self) -> bool:
        """Tells whether both build the same weights, once no draw depends on the earlier ones."""
        stepping = replace(self._stepping, by_recipe=True)
        weights = []
        for side in (self.leader, self.follower):
            built = await side.observe(Pass.HASHES, stepping=stepping)
            weights.append(built.steps[0].readings[Tensors.WEIGHTS] if built.steps else None)
        return weights[0] is not None and weights[0] == weights[1]

    @property
    def _stepping(self) -> Stepping:
        is_resumed = len(self.follower.commands) > 1
        return Stepping(
            limit=self.follower.case.steps,
            # Runs that cut their batches otherwise can't draw the same masks. A resumed one can.
            has_dropout=not self.same_as or is_resumed,
            isolates_evaluation=not is_resumed,  # or its checkpoint would hold another generator
        )

    @property
    def _leaders_name(self) -> str:
        return f"`{self.same_as}`" if self.same_as else "the base"


def _with_gap(results: ScriptResults, cause: str, remedy: str) -> ScriptResults:
    return replace(results, gaps=(Gap(cause, remedy),))


def _curves(name: str, steps: list[Step]) -> Curves:
    """Takes each step from the first optimizer to make it. The loss is the ranks' mean."""
    firsts: dict[int, Step] = {}
    for step in steps:
        if step.optimizer:
            firsts.setdefault(step.number, step)
    losses, norms, rates = [], [], []
    for first in firsts.values():
        by_rank = [step.loss for step in steps if step.position == first.position]
        known = [loss for loss in by_rank if loss is not None]
        losses.append(sum(known) / len(known) if known else math.nan)
        norms.append(math.nan if first.gradient_norm is None else first.gradient_norm)
        rates.append(
            float(first.settings[0].get("lr", "nan").partition(",")[0])
            if first.settings
            else math.nan
        )
    return Curves(name.strip("`"), tuple(losses), tuple(norms), tuple(rates))
