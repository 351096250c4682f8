"""Nothing here is random, so the stored outputs hold on any machine."""

import time

import torch
from torch import nn

now = [0.0]
time.perf_counter = lambda: now[0]
COST = 1.5


class Scorer(nn.Linear):
    def forward(self, x):
        now[0] += 0.01 * COST
        return {"scores": super().forward(x).tanh(), "kind": "scores"}


def scorer(rows):
    model = Scorer(8, 300)
    model.weight.data = torch.linspace(-1, 1, 2400).view(300, 8)
    nn.init.zeros_(model.bias)
    return model, torch.linspace(0, 1, rows * 8).view(rows, 8)


def lost():
    return torch.log, -torch.ones(2)
