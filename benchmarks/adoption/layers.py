"""Layers that all the models share."""

from torch import nn


class FeedForward(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up = nn.Linear(width, 4 * width)
        self.activation = nn.GELU()
        self.down = nn.Linear(4 * width, width)

    def forward(self, x):
        return x + self.down(self.activation(self.up(x)))


def normalise(x):
    return x / (x.square().mean(-1, keepdim=True) + 1e-6).sqrt()
