"""A family of small models, which differ in their depth."""

import torch
from layers import FeedForward, normalise
from torch import nn


class Encoder(nn.Module):
    def __init__(self, depth=4, width=64):
        super().__init__()
        self.embed = nn.Linear(32, width)
        self.mix = nn.TransformerEncoderLayer(width, 4, 2 * width, dropout=0, batch_first=True)
        self.blocks = nn.Sequential(*(FeedForward(width) for _ in range(depth)))
        self.head = nn.Linear(width, 10)

    def forward(self, x):
        return self.head(normalise(self.blocks(self.mix(self.embed(x)))))


def encoder(depth, batch_size):
    return Encoder(depth), torch.randn(batch_size, 16, 32)
