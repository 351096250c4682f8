"""The two usual checks. As a script, prints their verdicts on one corpus model under Inductor."""

import copy
import importlib
import json
import sys

import torch
from torch._dynamo.utils import same
from torch.utils._pytree import tree_leaves, tree_map_only


def run(model, samples, optimize, training, dtype=None):
    """The first sample's outputs and gradients."""
    torch.manual_seed(0)
    model, sample = copy.deepcopy((model, samples[0] if isinstance(samples, list) else samples))
    if dtype:
        model = model.to(dtype)
        sample = tree_map_only(
            torch.Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, sample
        )
    call = optimize(model.train(training))
    with torch.set_grad_enabled(training):
        if isinstance(sample, dict):
            output = call(**sample)
        else:
            output = call(*sample) if isinstance(sample, tuple) else call(sample)
    # Caches are left out, because `same` raises on them.
    outputs = [leaf for leaf in tree_leaves(output) if isinstance(leaf, torch.Tensor)]
    if training:
        sum(x.square().mean() for x in outputs if x.requires_grad).backward()
    gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in model.parameters()]
    return [x.detach() for x in outputs], gradients


def objections(model, samples, optimize, training):
    """Whether `same`, on outputs and gradients, and `assert_close`, on outputs, object."""
    expected = run(model, samples, lambda eager: eager, training)
    exact = run(model, samples, lambda eager: eager, training, torch.float64)
    actual = run(model, samples, optimize, training)

    def objects(check):
        try:
            return check() is False
        except (AssertionError, RuntimeError):
            return True

    return (
        objects(lambda: bool(same(expected, actual, exact, log_error=lambda *_: None))),
        objects(lambda: torch.testing.assert_close(actual[0], expected[0])),
    )


if __name__ == "__main__":
    module, name, mode, dtype = sys.argv[1:]
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model, samples = getattr(importlib.import_module(module), name)()
    if dtype == "bfloat16":
        model = model.bfloat16()
        samples = tree_map_only(
            torch.Tensor, lambda x: x.bfloat16() if x.is_floating_point() else x, samples
        )
    print(json.dumps(objections(model, samples, torch.compile, mode == "training")))
