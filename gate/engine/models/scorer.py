"""Has eager, the candidate and the base score the same examples."""

from collections.abc import Callable
from dataclasses import replace

from ...protocol import Action, Order, Reply
from ...records import PairedScores
from ...stats import scores as stats


class Scorer:
    def __init__(self, ask: Callable[[bool, Order], Reply], clock: Callable[[], float]) -> None:
        """`ask` takes whether the order is for the base."""
        self._ask, self._clock = ask, clock
        self._scores: dict[str, list[float]] = {"eager": [], "own": [], "base": []}
        self._digests: list[str] = []  # of each batch
        self._base_digests: list[str] = []
        self._is_base_final, self._seconds = False, 0.0

    def against_eager(self, is_own_reference: bool, budget: float) -> PairedScores:
        """Scores further examples, up to the next look."""
        own, eager = self._scores["own"], self._scores["eager"]
        wanted, reply = stats.next_look(len(own)), Reply()
        while len(own) < wanted and not reply.is_final and not (own and self._seconds > budget):
            start, first = self._clock(), len(self._digests)
            order = Order(Action.SCORE, wanted - len(own), not is_own_reference, first)
            reply = self._ask(False, order)
            own += reply.scores
            eager += reply.scores if is_own_reference else reply.eager_scores
            self._digests += reply.batches
            self._seconds += self._clock() - start
        return replace(stats.pair(eager, own), is_final=reply.is_final, seconds=self._seconds)

    def against_base(self, sofar: PairedScores) -> PairedScores:
        """Pairs the examples by their order, as the change may be in the code that makes them."""
        own, base = self._scores["own"], self._scores["base"]
        while len(base) < len(own) and not self._is_base_final:
            first = len(self._base_digests)
            reply = self._ask(True, Order(Action.SCORE, len(own) - len(base), first_batch=first))
            base += reply.scores
            self._base_digests += reply.batches
            self._is_base_final = reply.is_final
        both = min(len(base), len(own))
        batches = zip(self._digests, self._base_digests, strict=False)
        return replace(
            stats.pair(base[:both], own[:both]),
            is_final=sofar.is_final or self._is_base_final,
            are_other_examples=any(one != other for one, other in batches),
        )
