"""Properties that hold for any nest of values, and for any small network."""

import dataclasses
import tempfile
import types
from collections import OrderedDict, UserDict, deque, namedtuple
from pathlib import Path

import torch
from comparing import against_stored, change, passes
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from torchgate.records import DType
from trials import run_trial


class Tagged(torch.Tensor):
    pass


class Wrapper(torch.Tensor):
    def __new__(cls, inner):
        wrapper = torch.Tensor._make_wrapper_subclass(cls, inner.shape)
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, op, kinds, args=(), kwargs=None):
        raise NotImplementedError


class Private:
    __slots__ = ("__items",)

    def __init__(self, items):
        self.__items = items


class Noted(list):
    def __init__(self, items):
        super().__init__([0])
        self.note = items


def with_attribute(items):
    tensor = torch.ones(1)
    tensor.items = items
    return tensor


def one_element(is_corrupted):
    tensor = torch.linspace(1, 2, 5000)
    tensor[1234] += is_corrupted
    return tensor


def keyed(items, prefix="k"):
    return {f"{prefix}{index}": item for index, item in enumerate(items)}


Box, Named = dataclasses.make_dataclass("Box", ["items"]), namedtuple("Named", "items")
LEAVES = {
    "tensor": lambda k: torch.full((2,), 1.0 + k),
    "large": one_element,
    "integers": lambda k: torch.arange(2000) + (torch.arange(2000) == 1999) * k,
    "subclass": lambda k: torch.full((2,), 1.0 + k).as_subclass(Tagged),
    "wrapper": lambda k: Wrapper(torch.full((2,), 1.0 + k)),
    "sparse": lambda k: torch.eye(2).mul(1 + k).to_sparse(),
    "array": lambda k: torch.full((2,), 1.0 + k).numpy(),
    "float": lambda k: 0.5 + k,
    "text": lambda k: "ab"[k],
    "bytes": lambda k: bytearray([k]),
    "set": lambda k: {k},
    "optional": lambda k: (None, 0)[k],
}
CONTAINERS = {
    "tuple": tuple,
    "list": list,
    "deque": deque,
    "dict": keyed,
    "private keys": lambda items: OrderedDict(keyed(items, "_")),
    "user dict": lambda items: UserDict(keyed(items)),
    "keys": lambda items: {Private(items): None},
    "values": lambda items: keyed(items).values(),
    "items": lambda items: keyed(items).items(),
    "proxy": lambda items: types.MappingProxyType(keyed(items)),
    "namespace": lambda items: types.SimpleNamespace(**keyed(items, "_")),
    "generator": lambda items: (item for item in items),
    "iterator": iter,
    "dataclass": Box,
    "named tuple": Named,
    "slots": Private,
    "list subclass": Noted,
    "tensor's attribute": with_attribute,
}
nests = st.recursive(
    st.sampled_from(list(LEAVES)),
    lambda inner: st.tuples(
        st.sampled_from(list(CONTAINERS)), st.lists(inner, min_size=1, max_size=3)
    ),
    max_leaves=5,
)


def count_leaves(nest):
    return 1 if isinstance(nest, str) else sum(map(count_leaves, nest[1]))


def returning(nest, corrupted=None):
    def model(x):
        numbers = iter(range(count_leaves(nest)))

        def build(part):
            if isinstance(part, str):
                return LEAVES[part](int(next(numbers) == corrupted))
            return CONTAINERS[part[0]]([build(inner) for inner in part[1]])

        return x + 1, build(nest)

    return lambda: (model, torch.ones(2))


@settings(max_examples=30)
@given(nests, st.data())
def test_no_corrupted_leaf_passes_against_the_base_a_backend_or_stored_outputs(nest, data):
    index = data.draw(st.integers(0, count_leaves(nest) - 1))
    sound, corrupted = returning(nest), returning(nest, index)
    assert passes(change(sound, sound)) and not passes(change(sound, corrupted))
    measurement = run_trial(sound).measurement
    assert not measurement.failure and not measurement.gaps
    assert run_trial(sound, lambda _: corrupted()[0]).measurement.failure
    with tempfile.TemporaryDirectory() as folder:
        stored, new = Path(folder, "stored.npz"), Path(folder, "new.npz")
        against_stored(sound, new, stored)
        assert not against_stored(sound, stored, new).change
        assert against_stored(corrupted, stored, new).change


def norm_by_hand(x, epsilon=1e-5):
    centred = x - x.mean(-1, keepdim=True)
    return centred * (centred.square().mean(-1, keepdim=True) + epsilon).rsqrt()


def attention_by_hand(x, scale=0.25):
    return (x @ x.mT * scale).softmax(-1) @ x


# Each kind of step: as it is, rewritten with the same mathematics, and edited.
STEPS = {
    "linear": (
        lambda layer, x: layer(x),
        lambda layer, x: x @ layer.weight.T + layer.bias,
        lambda layer, x: x @ layer.weight.T,
    ),
    "residual": (
        lambda layer, x: x + layer(x).tanh(),
        lambda layer, x: 2 * (2 * layer(x)).float().sigmoid().sub(0.5).to(x.dtype) + x,
        lambda layer, x: x + (layer(x).tanh() + layer(x).tanh().detach()) / 2,
    ),
    "gate": (
        lambda layer, x: functional.silu(layer(x)),
        lambda layer, x: layer(x) * layer(x).sigmoid(),
        lambda layer, x: layer(x) * (1.702 * layer(x)).sigmoid(),
    ),
    "relu": (
        lambda layer, x: layer(x).relu(),
        lambda layer, x: torch.cat([layer(part).relu() for part in x.chunk(2)]),
        lambda layer, x: functional.leaky_relu(layer(x)),
    ),
    "norm": (
        lambda layer, x: functional.layer_norm(layer(x), [16]),
        lambda layer, x: norm_by_hand(layer(x)),
        lambda layer, x: norm_by_hand(layer(x), 1e-2),
    ),
    "attention": (
        lambda layer, x: x + attention_by_hand(layer(x)),
        lambda layer, x: x + functional.scaled_dot_product_attention(*[layer(x)] * 3),
        lambda layer, x: x + attention_by_hand(layer(x), 1 / 16),
    ),
}


class Network(nn.Module):
    def __init__(self, steps, is_reversed):
        super().__init__()
        layers = [nn.Linear(16, 16) for _ in steps]
        self.layers, self.steps = nn.ModuleList(layers[:: -1 if is_reversed else 1]), steps

    def forward(self, x):
        for step, layer in zip(self.steps, self.layers, strict=True):
            x = step(layer, x)
        return x


@settings(max_examples=30)
@given(
    st.lists(st.sampled_from(list(STEPS)), min_size=1, max_size=5),
    st.data(),
    st.booleans(),
    st.booleans(),
    st.sampled_from([DType.DEFAULT, DType.BFLOAT16]),
    st.sampled_from(["inference", "training"]),
)
def test_an_edit_blocks_and_a_rewrite_passes(kinds, data, is_edit, is_reordered, dtype, mode):
    index = data.draw(st.integers(0, len(kinds) - 1))
    before = [STEPS[kind][0] for kind in kinds]
    now = [*before[:index], STEPS[kinds[index]][1 + is_edit], *before[index + 1 :]]
    found = change(
        lambda: (Network(before, False), torch.randn(2, 8, 16)),
        lambda: (Network(now, is_reordered), torch.randn(2, 8, 16)),
        dtype=dtype,
        mode=mode,
    )
    assert passes(found) is not is_edit, found
