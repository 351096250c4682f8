"""A residual self-attention block."""

import torch
import torch.nn.functional as F
from torch import nn


class Block(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.rate = 0.1
        self.qkv = nn.Linear(width, 3 * width)
        self.out_proj = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).chunk(3, -1)
        rate = self.rate if self.training else 0.0
        return x + self.out_proj(F.scaled_dot_product_attention(q, k, v, dropout_p=rate))


def build():
    return Block().eval(), (torch.randn(2, 16, 32),)
