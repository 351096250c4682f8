"""Scores a model on the user's examples, for the spec's `quality`.

The user's `data` function yields batches of `(sample, labels)`, where a sample is one call's
arguments. Their `score` function gives one number for each example in a batch. The controller
orders more scores, part by part, until it can judge them.
"""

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

# After this long an order is answered with what there is, so that no `timeout` ends a long
# evaluation. A choice: short beside a timeout, and long beside the cost of a message.
_SECONDS_PER_ORDER = 10
# A choice: digests only tell whether two sides saw the same batch, and each batch sends one.
_DIGEST_LENGTH = 8

Batch = tuple[Sample, Any]  # one call's arguments, and the labels


class Examples:
    """Reads the user's batches in order, and remembers its place from one order to the next."""

    def __init__(self, case: ModelCase, nested: Callable[[object], object]) -> None:
        """`nested` gives a candidate's output the structure that eager's has, for `score`."""
        self._case = case
        self._nested = nested
        self._batches: Iterator[Batch] | None = None
        self._batches_read = 0

    def score(self, order: Order, side: Workload, eager: Workload | None) -> Reply:
        """Scores whole batches from `order.first_batch` on, for `order.iterations` examples.

        With `eager`, that scores the same batches too. The reply is final once the data has ended.
        """
        batches = self._skip_to(order.first_batch)
        start = time.monotonic()
        scores: list[float] = []
        eager_scores: list[float] = []
        digests: list[str] = []
        has_data_ended = False
        while len(scores) < order.iterations and time.monotonic() - start < _SECONDS_PER_ORDER:
            batch = next(batches, None)
            if batch is None:
                if self._batches_read == 0:
                    raise _bad_function("data", "it yields nothing")
                has_data_ended = True
                break
            self._batches_read += 1
            digests.append(_digest(batch))
            if eager:
                eager_scores += self._score_batch(eager, batch, Status.EAGER_FAIL_TO_RUN)
            scores += self._score_batch(side, batch, Status.FAIL_ACCURACY)
            if eager and len(scores) != len(eager_scores):
                raise _bad_function("score", "it gives the two sides other numbers of examples")
        return Reply(
            scores=tuple(scores),
            eager_scores=tuple(eager_scores),
            batches=tuple(digests),
            is_final=has_data_ended,
        )

    def read_through(self, side: Workload) -> str:
        """Uses all the code and files that scoring would, and returns a digest of what it saw.

        It scores the first batch, and only reads the others.
        """
        batches = self._read()
        first_scores = []
        first = next(batches, None)
        if first is not None:
            first_scores.append(self._score_batch(side, first, Status.FAIL_ACCURACY))
        return digest(first_scores, [_digest(batch) for batch in batches])

    def _skip_to(self, first_batch: int) -> Iterator[Batch]:
        if self._batches is None:
            self._batches = self._read()
        for _ in itertools.islice(self._batches, first_batch - self._batches_read):
            pass
        self._batches_read = first_batch
        return self._batches

    def _read(self) -> Iterator[Batch]:
        """Yields the batches, each from a seed of its own, whatever the model draws in between."""
        assert self._case.quality
        with _blaming("data"):
            seed_all()
            data = load_function(self._case.quality.data, Path.cwd())
            items = iter(data())
        for number in itertools.count(1):
            with _blaming("data"):
                seed_all(number)
                item = next(items, None)
            if item is None:
                return
            if not isinstance(item, tuple | list) or len(item) != 2:
                problem = f"it yields a {type(item).__name__}, not `(sample, labels)`"
                raise _bad_function("data", problem)
            arguments, labels = item
            if isinstance(arguments, list):  # a DataLoader turns a tuple into a list
                arguments = tuple(arguments)
            yield parse_samples(arguments)[0], labels

    def _score_batch(self, side: Workload, batch: Batch, if_not_finite: Status) -> list[float]:
        assert self._case.quality
        sample, labels = batch
        samples = copy_samples([sample])
        if self._case.dtype is not DType.DEFAULT:
            cast(samples, getattr(torch, self._case.dtype))
        move(samples, side.copy.hardware.device)
        batch_name = f"batch {self._batches_read} of `quality.data`"
        seed_all(self._batches_read)
        with side.context():
            try:
                output = side.call(samples[0])
                if not side.is_eager:
                    output = self._nested(output)
            except Exception as error:
                raise FailedAt(batch_name) from error
            with _blaming("score"):
                score = load_function(self._case.quality.score, Path.cwd())
                scores = torch.as_tensor(score(output, labels)).double()
        if scores.dim() != 1 or len(scores) == 0:
            problem = f"it returns the shape {tuple(scores.shape)}, not one number per example"
            raise _bad_function("score", problem)
        if not scores.isfinite().all():
            raise CaseFailed(if_not_finite, f"a score in {batch_name} is not finite")
        return scores.tolist()


def _digest(batch: Batch) -> str:
    return digest([checksum(leaf) for _, leaf in leaves(batch, "")])[:_DIGEST_LENGTH]


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    """Reports any error as a fault of the user's function under `quality.<key>` in the spec."""
    try:
        yield
    except Exception as error:
        print_traceback(error)
        raise _bad_function(key, headline(error)) from error


def _bad_function(key: str, problem: str) -> CaseFailed:
    remedy = (
        "`batches()` yields `(sample, labels)`, where the sample is one call's arguments. "
        "`score(output, labels)` returns one number per example."
    )
    return CaseFailed(Status.MODEL_FAIL_TO_LOAD, f"in `quality.{key}`: {problem}", remedy)
