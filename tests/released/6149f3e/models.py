"""Nothing here is random, so the stored outputs and the accepted change hold on any machine."""

import time

import torch
from torch import nn

now = [0.0]
time.perf_counter = lambda: now[0]
COST, GAIN = 1.5, 2.0


class Scorer(nn.Linear):
    def forward(self, x):
        now[0] += 0.01 * COST
        return GAIN * super().forward(x).tanh()


def scorer():
    model = Scorer(8, 30)
    model.weight.data = torch.linspace(-1, 1, 240).view(30, 8)
    nn.init.zeros_(model.bias)
    return model, torch.linspace(0, 1, 32).view(4, 8)


def repaired():
    assert GAIN > 1, "it can't be built yet"
    return torch.tanh, torch.ones(2)
