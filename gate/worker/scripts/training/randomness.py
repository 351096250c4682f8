"""Keeps two runs of a script from differing only by which random numbers they happen to draw."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from torch.nn import functional

from ...model.randomness import generators_kept
from ..imports import after_import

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


class Evaluation:
    """Puts the generators back after an evaluation, so that it shifts no later batch."""

    def __init__(self) -> None:
        self._kept: ExitStack | None = None

    def on_mode(self, *, is_training: bool) -> None:
        if not is_training and not self._kept:
            self._kept = ExitStack()
            self._kept.enter_context(generators_kept())
        elif is_training and self._kept:
            self._kept.close()
            self._kept = None


def _without_dropout(dropout: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(dropout)
    def keep_all(input: Any, *_: Any, **__: Any) -> Any:
        return input

    return keep_all
