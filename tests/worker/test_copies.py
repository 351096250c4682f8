import functools
import os
import threading

import pytest
import torch
from torch import nn

from support import make_case
from torchgate.records import DType
from torchgate.worker.devices import Hardware
from torchgate.worker.model.copies import Copies
from torchgate.worker.model.samples import copy_samples, parse_samples
from torchgate.worker.model.snapshot import Role
from torchgate.worker.process.failures import CaseFailed
from torchgate.worker.workloads.base import Workload
from torchgate.worker.workloads.training import Training


def copies_of(factory, case):
    return Copies.from_factory(factory, case, Hardware(case.device))


TOTAL = torch.zeros(2)


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.randn(2))
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return self.total.add_(x) * self.calls


def closure():
    total = torch.randn(2)
    return (lambda x: total.add_(x)), torch.randn(2)


@functools.cache
def cached():
    return Accumulator(), torch.randn(2)


def global_tensor():
    return (lambda x: TOTAL.add_(x)), torch.ones(2)


def unseeded():
    torch.manual_seed(int.from_bytes(os.urandom(4), "big"))
    return Accumulator(), torch.randn(2)


def uncopyable():
    model = Accumulator()
    model.lock = threading.Lock()
    return model, torch.randn(2)


def outputs(copies):
    snapshots = Workload(copies.reference(), make_case()).observe()
    return [s.leaves["output"].tolist() for s in snapshots if s.role is Role.OUTPUT]


@pytest.mark.parametrize(
    "factory", [closure, cached, functools.cache(closure), global_tensor, unseeded, uncopyable]
)
def test_copies_start_equal_and_share_no_state(factory):
    copies = copies_of(factory, make_case())
    first = outputs(copies)
    assert first[0] != first[1] != first[2]
    assert outputs(copies) == first


def test_a_closure_and_nested_inputs_are_cast_but_not_integers():
    def factory():
        layer, shift = nn.Linear(2, 2), torch.ones(2)
        return (lambda x, ids: layer(x[0]) + shift[ids]), ([torch.ones(2)], torch.tensor([0]))

    copy = copies_of(factory, make_case(dtype=DType.BFLOAT16)).reference()
    assert copy.model(*copy.samples[0].args).dtype is torch.bfloat16


@pytest.mark.parametrize("mode", ["inference", "training"])
def test_the_mode_is_set_and_training_loses_its_dropout(mode):
    def factory():
        return nn.TransformerEncoderLayer(8, 2, dropout=0.5), torch.ones(1, 8)

    model = copies_of(factory, make_case(mode=mode)).reference().model
    assert model.training == (mode == "training")
    assert model.dropout.p == model.self_attn.dropout == (0 if model.training else 0.5)


def test_samples_keep_their_strides_and_aliasing():
    base = torch.zeros(4, 4)
    [(args, _)] = copy_samples(parse_samples((base.t(), base[1], nn.Linear(4, 4)(base))))
    args[0].add_(1)
    assert (args[0].stride(), args[1].sum(), base.sum()) == ((1, 4), 4, 0)


def test_casting_keeps_strides_and_aliasing():
    base = torch.zeros(4, 4)
    copies = copies_of(lambda: (abs, (base[:, ::2], base[1])), make_case(dtype=DType.FLOAT16))
    [(args, _)] = copies.reference().samples
    args[0].add_(1)
    assert (args[0].stride(), args[0].dtype, args[1].sum()) == ((4, 2), torch.float16, 2)


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (nn.Identity(), r"Return `\(model, samples\)`"),
        ((abs, [TOTAL, TOTAL]), r"`\(a, b\)`.*`\[\(a,\), \(b,\)\]`"),
        ((abs, []), "an empty list"),
        ((abs, None), "hold a NoneType"),
    ],
)
def test_a_wrong_return_value_is_explained(result, cause):
    with pytest.raises(CaseFailed, match=cause):
        copies_of(lambda: result, make_case())


def gradients(head):
    def factory():
        layer = nn.Linear(3, 3)
        return (lambda x: head(layer(x))), torch.ones(3)

    side = Training.create(
        copies_of(factory, make_case(mode="training")).reference(), make_case(mode="training")
    )
    return [s.leaves["layer.bias"] for s in side.observe() if s.role is Role.GRADIENT]


@pytest.mark.parametrize(
    "head", [lambda y: y.sum(), lambda y: (y.sum(),), lambda y: {"y": y, "loss": y.sum()}]
)
def test_training_uses_the_models_own_loss(head):
    assert [gradient.tolist() for gradient in gradients(head)] == [[1, 1, 1]] * 3


def test_training_steps_on_a_projection_that_a_softmax_does_not_cancel():
    first, second, _ = gradients(lambda y: y.softmax(0))
    assert first.abs().min() > 1e-3
    assert not torch.equal(first, second)


ACTIVATION = nn.GELU()


class Large(nn.Linear):
    def forward(self, x):
        return ACTIVATION(super().forward(x))


def test_a_large_model_is_built_once_though_it_calls_a_global_module():
    built = []

    def factory():
        built.append(Large(3000, 3000))
        return built[-1], torch.ones(3000)

    copies = copies_of(factory, make_case())
    one, other = copies.reference().model, copies.candidate().model
    assert len(built) == 1 and one is not other
    assert one.weight.data_ptr() == other.weight.data_ptr()
