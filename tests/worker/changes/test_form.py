"""Every leaf is seen, and form is broken when a caller would notice."""

import copy
import dataclasses
import threading
from collections import OrderedDict, namedtuple

import pytest
import torch
from comparing import change, passes
from small_models import ending, keeping
from torch import nn
from torch.distributions import Laplace, Normal

from torchgate.records import Generation, OutputRule
from torchgate.worker.process.failures import CaseFailed
from trials import run_trial

Moments, Swapped = namedtuple("Moments", "mean spread"), namedtuple("Moments", "spread mean")
Output = dataclasses.make_dataclass("Output", ["mean"])
Renamed = dataclasses.make_dataclass("Renamed", ["mean", ("extra", object, None)])


@pytest.mark.parametrize("mode", ["inference", "training"])
@pytest.mark.parametrize(
    ("base", "head"),
    [
        (lambda y: (y, [y.exp()]), lambda y: Moments(y, [y.exp()])),
        (Output, Renamed),
        (lambda y: {"a": y, "b": y.exp()}, lambda y: OrderedDict(b=y.exp(), a=y, c=None)),
    ],
)
def test_what_no_caller_would_notice_passes(base, head, mode):
    assert passes(change(ending(base), ending(head), mode=mode))


@pytest.mark.parametrize(
    ("base", "head", "breach"),
    [
        (lambda y: Moments(y, y), lambda y: (y, y), "no longer has `output.mean`"),
        (lambda y: Moments(y, -y), lambda y: Swapped(-y, y), "has the fields (spread, mean) now"),
        (lambda y: [y], lambda y: (y,), "is a tuple of 1 now, but a list of 1"),
        (lambda y: (y,), lambda y: (y, None), "is a tuple of 2 now"),
        (Output, lambda y: {"mean": y}, "is a dict of 1 now, but a Output"),
        (Output, lambda y: Renamed(y, y), "`output.extra` in call 1 is a tensor now"),
        (lambda y: Normal(y, 1), lambda y: Laplace(y, 1), "is a Laplace now, but a Normal"),
        (lambda y: {"y": y}, lambda y, kept={}: (kept.update(y=y), kept)[1], "overwrites"),
        (lambda y: y, lambda y: y.detach().numpy(), "is a numpy array now, but a tensor"),
    ],
)
def test_what_a_caller_would_notice_is_a_breach(base, head, breach):
    assert breach in " ".join(change(ending(base), ending(head)).breaches)


def test_an_output_that_the_next_call_overwrites_blocks_against_the_base_and_against_eager():
    result = torch.empty(16, 32)
    reusing = keeping(lambda module, y, x: result.copy_(y.detach()))
    [breach] = change(ending(torch.detach), reusing).breaches
    assert breach == "a call overwrites the results of the one before: `output`"
    trial = run_trial(ending(torch.detach), lambda model: lambda x: result.copy_(model(x)))
    assert "is overwritten with" in trial.measurement.failure.cause


@pytest.mark.parametrize("unreadable", [lambda y: lambda: y, lambda y: threading.Lock()])
def test_a_leaf_that_cannot_be_read_is_missing_evidence_until_it_is_left_out(unreadable):
    factory = ending(lambda y: {"y": y, "later": unreadable(y)})
    [gap] = run_trial(factory).measurement.gaps
    assert "`output.later` can't be compared" in gap.cause
    assert '`outputs: {"later": {ignore: true}}`' in gap.remedy
    with pytest.raises(
        CaseFailed, match=r"`output\.later` in call 1 is a \w+, which can't be read"
    ):
        change(factory, factory)
    ignored = (OutputRule("later", ignore=True),)
    assert not run_trial(factory, outputs=ignored).measurement.gaps
    assert passes(change(factory, factory, outputs=ignored))


def test_an_ignored_output_does_not_reach_the_gradients():
    sides = (ending(lambda y, k=k: {"y": y, "debug": k * y}) for k in (1, 2))
    assert passes(change(*sides, outputs=(OutputRule("debug", ignore=True),)))


@pytest.mark.parametrize(("layer", "breaches"), [(nn.Dropout(), 1), (nn.Tanh(), 0)])
def test_a_lost_call_of_eval_blocks_where_the_mode_matters(layer, breaches):
    def factory(is_training):
        return lambda: (nn.Sequential(copy.copy(layer)).train(is_training), torch.ones(2))

    found = change(factory(False), factory(True))
    assert found.breaches == ("the factory now leaves `0` in training mode",) * breaches


def test_a_setting_that_chooses_other_tokens_is_a_breach():
    hf = pytest.importorskip("transformers")

    def factory(penalty):
        def build():
            model = hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=50, n_embd=8, n_layer=1, n_head=1))
            model.generation_config.repetition_penalty = penalty
            # These two choose no token.
            model.generation_config.output_scores = penalty > 1.1
            model.generation_config.transformers_version = str(penalty)
            model.generation_config.use_cache = penalty > 1.1
            return model, {"input_ids": torch.ones(1, 2).long()}

        return build

    found = change(
        factory(1.1), factory(1.2), mode="generation", generation=Generation(new_tokens=2)
    )
    assert found.breaches == ("the generation setting `repetition_penalty` went from 1.1 to 1.2",)
