"""Scores a model on the user's examples."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ...protocol import Order, Reply
from ...records import DType, ModelCase, Status
from ...system.files import digest
from ..model.digests import checksum
from ..model.leaves import leaves
from ..model.loading import load_function
from ..model.placement import cast, move
from ..model.randomness import seed_all
from ..model.samples import Sample, copy_samples, parse_samples
from ..process.failures import CaseFailed, FailedAt, headline, print_traceback
from ..workloads.base import Workload

_SECONDS_PER_ORDER = 10  # so that no `timeout` ends a long evaluation


class Examples:
    def __init__(self, case: ModelCase, nested: Callable[[object], object]) -> None:
        """`nested` is the candidate's."""
        self._case, self._nested = case, nested
        self._batches: Iterator[tuple[Sample, Any]] | None = None
        self._next = 0

    def score(self, order: Order, side: Workload, eager: Workload | None) -> Reply:
        """Whole batches, until there are as many examples as were ordered."""
        self._batches = self._batches or self._read()
        for _ in itertools.islice(self._batches, order.first_batch - self._next):
            pass
        self._next, start = order.first_batch, time.monotonic()
        own: list[float] = []
        reference: list[float] = []
        digests: list[str] = []
        while len(own) < order.iterations and time.monotonic() - start < _SECONDS_PER_ORDER:
            if not (batch := next(self._batches, None)):
                if not self._next:
                    raise _refusal("data", "it yields nothing")
                return Reply(
                    scores=(*own,), eager_scores=(*reference,), batches=(*digests,), is_final=True
                )
            self._next += 1
            digests.append(_digest(batch))
            reference += self._scores(eager, *batch, Status.EAGER_FAIL_TO_RUN) if eager else []
            own += self._scores(side, *batch, Status.FAIL_ACCURACY)
            if eager and len(own) != len(reference):
                raise _refusal("score", "it gives the two sides other numbers of examples")
        return Reply(scores=(*own,), eager_scores=(*reference,), batches=(*digests,))

    def read_through(self, side: Workload) -> str:
        """Uses all the code and files that scoring would, and returns a digest of what it saw."""
        batches = self._read()
        first = [
            self._scores(side, *batch, Status.FAIL_ACCURACY)
            for batch in itertools.islice(batches, 1)
        ]
        return digest(first, list(map(_digest, batches)))

    def _read(self) -> Iterator[tuple[Sample, Any]]:
        """Each batch is drawn from a seed of its own, whatever the model draws in between."""
        assert self._case.quality
        with _blaming("data"):
            seed_all()
            batches = iter(load_function(self._case.quality.data, Path.cwd())())
        for number in itertools.count(1):
            with _blaming("data"):
                seed_all(number)
                if (batch := next(batches, None)) is None:
                    return
            if not isinstance(batch, tuple | list) or len(batch) != 2:
                raise _refusal(
                    "data", f"it yields a {type(batch).__name__}, not `(sample, labels)`"
                )
            call = tuple(batch[0]) if isinstance(batch[0], list) else batch[0]  # a DataLoader's
            yield parse_samples(call)[0], batch[1]

    def _scores(self, side: Workload, given: Sample, labels: Any, if_nan: Status) -> list[float]:
        assert self._case.quality
        samples = copy_samples([given])
        if self._case.dtype is not DType.DEFAULT:
            cast(samples, getattr(torch, self._case.dtype))
        move(samples, side.copy.hardware.device)
        seed_all(self._next)
        with side.context():
            try:
                output = side.call(samples[0])
                output = output if side.is_eager else self._nested(output)
            except Exception as error:
                raise FailedAt(f"batch {self._next} of `quality.data`") from error
            with _blaming("score"):
                score = load_function(self._case.quality.score, Path.cwd())
                scores = torch.as_tensor(score(output, labels)).double()
        if scores.dim() != 1 or not len(scores):
            shape = tuple(scores.shape)
            raise _refusal("score", f"it returns the shape {shape}, not one number per example")
        if not scores.isfinite().all():
            raise CaseFailed(
                if_nan, f"a score in batch {self._next} of `quality.data` is not finite"
            )
        return scores.tolist()


def _digest(batch: object) -> str:
    return digest([checksum(leaf) for _, leaf in leaves(batch, "")])[:8]


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        print_traceback(error)
        raise _refusal(key, headline(error)) from error


def _refusal(key: str, problem: str) -> CaseFailed:
    remedy = (
        "`batches()` yields `(sample, labels)`, where the sample is one call's arguments. "
        "`score(output, labels)` returns one number per example."
    )
    return CaseFailed(Status.MODEL_FAIL_TO_LOAD, f"in `quality.{key}`: {problem}", remedy)
