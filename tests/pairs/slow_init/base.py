"""A feed-forward network with clipped normal initial weights."""

import torch
from torch import nn


def start(weight):
    values = torch.randn(weight.numel())
    values = values.clamp(-2, 2)
    weight.data.copy_(0.05 * values.view_as(weight))


def build():
    model = nn.Sequential(nn.Linear(128, 96), nn.GELU(), nn.Linear(96, 128))
    start(model[0].weight)
    start(model[2].weight)
    return model.eval(), (torch.randn(32, 128),)
