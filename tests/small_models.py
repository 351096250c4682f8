"""Small models, as factories, for the tests of the comparison with the base."""

import torch
from torch import nn


class Tail(nn.Linear):
    """A layer, and then a function of the module, the layer's output and the input."""

    def __init__(self, tail):
        super().__init__(32, 32)
        self.tail = tail

    def forward(self, x):
        return self.tail(self, super().forward(x), x)


class Two(nn.Module):
    def __init__(self, order="ab"):
        super().__init__()
        for name in order:
            setattr(self, name, nn.Linear(32, 32))

    def forward(self, x):
        return self.b(self.a(x).relu())


def ending(function, rows=16):
    """`function` takes the layer's output."""
    return keeping(lambda module, y, x: function(y), rows=rows)


def keeping(tail, prepare=lambda module: None, rows=16):
    def factory():
        prepare(model := Tail(tail))
        return model, torch.randn(rows, 32)

    return factory


def two(edit=lambda model: None, order="ab"):
    """`edit` may return another model."""

    def factory():
        model = Two(order)
        with torch.no_grad():
            edited = edit(model)
        if isinstance(edited, nn.Module) and edited is not model.a:
            model = edited
        return model, torch.randn(4, 32)

    return factory
