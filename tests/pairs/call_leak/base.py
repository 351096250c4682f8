"""A small feed-forward network that records its latest activation."""

import torch
import torch.nn.functional as F
from torch import nn

RECORDED = []


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(256, 256)
        self.down = nn.Linear(256, 256)

    def forward(self, x):
        hidden = F.gelu(self.up(x))
        RECORDED[:] = [hidden.detach().mean(0)]
        return self.down(hidden)


def build():
    return Network().eval(), (torch.randn(64, 256),)
