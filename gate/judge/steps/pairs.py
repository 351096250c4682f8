"""Pairs each of the follower's steps with the leader's, and says how far the two are apart."""

import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ...protocol.steps import Reading, Step, Tensors

# Of the largest gradient. A choice: a smaller one may be nothing but rounding, as that of a bias
# before a batch norm is, so its error counts against this share.
_SMALL_GRADIENT_SHARE = 1e-3


@dataclass(frozen=True)
class Pair:
    own: Step
    leader: Step

    def tensors(self, kind: Tensors) -> tuple[dict[str, Reading], dict[str, Reading]]:
        return self.own.tensors(kind), self.leader.tensors(kind)

    @property
    def small_gradient(self) -> float:
        sizes = [reading.size for reading in self.leader.tensors(Tensors.GRADIENTS).values()]
        return _SMALL_GRADIENT_SHARE * max(sizes, default=0.0)

    def errors(self, kind: Tensors) -> dict[str, float]:
        """Returns the relative error of each tensor that differs."""
        least_scale = self.small_gradient if kind is Tensors.GRADIENTS else 0.0
        errors = {}
        for name, reading in self.own.tensors(kind).items():
            if reading.error:
                scale = max(reading.scale, least_scale) or reading.error
                errors[name] = min(reading.error / scale, sys.float_info.max)
        return errors

    @property
    def lacks_values(self) -> bool:
        """Whether a tensor differs of which the leader left only the checksum."""
        for kind in Tensors:
            own, leaders = self.tensors(kind)
            for name in own.keys() & leaders.keys():
                is_other = own[name].checksum != leaders[name].checksum
                if is_other and own[name].error is None and own[name].shape == leaders[name].shape:
                    return True
        return False

    @property
    def loss_error(self) -> float:
        return _relative_difference(self.own.loss, self.leader.loss)

    @property
    def norm_error(self) -> float:
        return _relative_difference(self.own.gradient_norm, self.leader.gradient_norm)


def pairs_of(own: Sequence[Step], leader: Sequence[Step]) -> list[Pair]:
    """Pairs each rank's steps with those of the leader's same rank, or else of its first."""
    leaders = {(step.position, step.is_ending, step.rank): step for step in _pooled(leader)}
    pairs = []
    for step in _pooled(own):
        place = step.position, step.is_ending
        if other := leaders.get((*place, step.rank)) or leaders.get((*place, 0)):
            pairs.append(Pair(step, other))
    return pairs


def mean_loss(ranks: Sequence[Step]) -> float | None:
    losses = [step.loss for step in ranks if step.loss is not None]
    return statistics.fmean(losses) if losses else None


def _pooled(steps: Sequence[Step]) -> Iterator[Step]:
    """Gives each rank's step the batches and the loss of all ranks."""
    by_place: dict[tuple[int, bool], list[Step]] = defaultdict(list)
    for step in steps:
        # Between two commands of a resumed run, an ending has the position of the next step.
        by_place[step.position, step.is_ending].append(step)
    for ranks in by_place.values():
        batches = tuple(batch for step in ranks for batch in step.batches)
        examples = tuple(example for step in ranks for example in step.examples)
        for step in ranks:
            yield replace(step, loss=mean_loss(ranks), batches=batches, examples=examples)


def _relative_difference(one: float | None, other: float | None) -> float:
    if one is None or other is None or one == other:
        return 0.0
    return abs(one - other) / max(abs(one), abs(other))
