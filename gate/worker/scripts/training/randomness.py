"""Keeps two runs of a script from differing only by which random numbers they happen to draw."""

import functools
import random
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from types import ModuleType
from typing import Any

import numpy
import torch
from torch.nn import functional
from torch.utils.data import dataloader

from ...model.randomness import generator_state, generators_kept
from ..imports import after_import
from . import patches

_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout")
_ATTENTION_RATE_POSITION = 4  # of `dropout_p` among the arguments of `scaled_dot_product_attention`


def draw_as_eager_when_compiled() -> None:
    """Has Inductor take its random numbers from torch's generators, and not from its own."""

    def configure(config: ModuleType) -> None:
        config.fallback_random = True  # type: ignore[attr-defined]

    after_import("torch._inductor.config", configure)


def switch_off_dropout() -> None:
    """Lets runs compare that cut their batches otherwise, whose masks could never be the same."""
    for name in _DROPOUTS:
        setattr(functional, name, _without_dropout(getattr(functional, name)))
    attention = functional.scaled_dot_product_attention

    @functools.wraps(attention)
    def attend(*arguments: Any, **keywords: Any) -> Any:
        keywords.pop("dropout_p", None)
        given = list(arguments)
        if len(given) > _ATTENTION_RATE_POSITION:
            given[_ATTENTION_RATE_POSITION] = 0.0
        return attention(*given, **keywords)

    functional.scaled_dot_product_attention = attend


def generator_checksum() -> str:
    return f"{zlib.crc32(b''.join(generator_state())):x}"


class Isolation:
    """Puts the generators back after each evaluation, so that it shifts no later batch.

    An evaluation starts with `eval()` or with a loader that is read without gradients. It is over
    when the script turns to training again, which trainers do in several orders.
    """

    def __init__(self) -> None:
        self._is_installed = False
        self._restoring: ExitStack | None = None  # during an evaluation
        self._has_evaluated = False
        self._training_samplers: set[int] = set()  # by which loaders and their iterators are known

    def install(self) -> None:
        """Until this is called, the other methods leave the generators alone."""
        self._is_installed = True
        patches.before(dataloader.DataLoader, "__iter__", self._on_epoch)
        patches.before(dataloader._BaseDataLoaderIter, "__next__", self._on_batch)
        # An evaluation that seeds the generators does change the training after it.
        for library, name in ((torch, "manual_seed"), (numpy.random, "seed"), (random, "seed")):
            patches.before(library, name, lambda *_: self.cancel())

    def begin(self) -> None:
        if self._is_installed and not self._restoring:
            self._restoring = ExitStack()
            self._restoring.enter_context(generators_kept())
            self._has_evaluated = False

    def note_call(self) -> None:
        self._has_evaluated = True

    def end(self) -> None:
        if self._restoring and self._has_evaluated:
            self._restoring.close()
        self.cancel()

    def cancel(self) -> None:
        if self._restoring:
            with generators_kept():  # which undoes the restoring
                self._restoring.close()
        self._restoring = None

    def _on_epoch(self, _: object) -> None:
        if not torch.is_grad_enabled():
            self.begin()
        elif self._has_evaluated:
            self.end()

    def _on_batch(self, batches: Any) -> None:
        sampler = id(batches._index_sampler)
        if not self._restoring:
            self._training_samplers.add(sampler)
        elif sampler in self._training_samplers and torch.is_grad_enabled():
            self.end()


def _without_dropout(dropout: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(dropout)
    def keep_all(input: Any, *_: Any, **__: Any) -> Any:
        return input

    return keep_all
