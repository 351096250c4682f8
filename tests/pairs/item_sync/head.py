"""A residual stack scaled by the longest sequence of the batch."""

import torch
import torch.nn.functional as F
from torch import nn


class Pooler(nn.Module):
    def __init__(self, width=128):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(3))

    def forward(self, x, lengths):
        for layer in self.layers:
            longest = lengths.max().item()
            x = x + F.gelu(layer(x)) / longest
        return x.mean(1)


def build():
    return Pooler().eval(), (torch.randn(4, 64, 128), torch.tensor([64, 40, 17, 33]))
