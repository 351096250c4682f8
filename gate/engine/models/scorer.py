"""Has eager, the backend and the base score the same examples, for a case's `quality`.

Scores pile up over calls. The judge looks at them at set counts of examples, each called a *look*.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from ...protocol import Action, Order, Reply
from ...records import PairedScores
from ...stats import scores as stats
from .warm import Role


class Scorer:
    def __init__(
        self, ask: Callable[[Role, Order], Awaitable[Reply]], clock: Callable[[], float]
    ) -> None:
        self._ask = ask
        self._clock = clock
        self._head_scores: list[float] = []  # one for each example
        self._eager_scores: list[float] = []
        self._base_scores: list[float] = []
        self._head_batches: list[str] = []  # a digest of each batch
        self._base_batches: list[str] = []
        self._is_base_exhausted = False
        self._seconds = 0.0  # that the working tree has spent on scoring

    async def against_eager(self, *, is_own_reference: bool, budget: float) -> PairedScores:
        """Scores examples up to the next look, unless they or the budget's seconds run out."""
        wanted = stats.next_look(len(self._head_scores))
        is_exhausted = False
        while len(self._head_scores) < wanted and not is_exhausted:
            if self._head_scores and self._seconds > budget:
                break
            start = self._clock()
            order = Order(
                Action.SCORE,
                iterations=wanted - len(self._head_scores),
                is_eager=not is_own_reference,
                first_batch=len(self._head_batches),
            )
            reply = await self._ask(Role.HEAD, order)
            self._head_scores += reply.scores
            self._eager_scores += reply.scores if is_own_reference else reply.eager_scores
            self._head_batches += reply.batches
            is_exhausted = reply.is_final
            self._seconds += self._clock() - start
        paired = stats.pair(self._eager_scores, self._head_scores)
        return replace(paired, is_final=is_exhausted, seconds=self._seconds)

    async def against_base(self, against_eager: PairedScores) -> PairedScores:
        """Has the base catch up with the working tree, and pairs their scores.

        Examples are paired by their order, as the change may be in the code that makes them.
        """
        while len(self._base_scores) < len(self._head_scores) and not self._is_base_exhausted:
            missing = len(self._head_scores) - len(self._base_scores)
            order = Order(Action.SCORE, missing, first_batch=len(self._base_batches))
            reply = await self._ask(Role.BASE, order)
            self._base_scores += reply.scores
            self._base_batches += reply.batches
            self._is_base_exhausted = reply.is_final
        count = min(len(self._base_scores), len(self._head_scores))
        batches = zip(self._head_batches, self._base_batches, strict=False)
        return replace(
            stats.pair(self._base_scores[:count], self._head_scores[:count]),
            is_final=against_eager.is_final or self._is_base_exhausted,
            are_other_examples=any(head != base for head, base in batches),
        )
