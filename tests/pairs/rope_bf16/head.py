"""Causal attention with rotary positions, served in bfloat16."""

import torch
import torch.nn.functional as F
from torch import nn


class Rotary(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def turn(self, x):
        half = x.shape[-1] // 2
        kind = x.dtype
        rates = 10000 ** (-torch.arange(half, dtype=kind) / half)
        angles = torch.arange(x.shape[1], dtype=kind)[:, None] * rates
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        a, b = x[..., :half], x[..., half:]
        return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, -1)
        return self.out(
            F.scaled_dot_product_attention(self.turn(q), self.turn(k), v, is_causal=True)
        )


def build():
    return Rotary().eval().bfloat16(), (2 * torch.randn(1, 512, 32).bfloat16(),)
