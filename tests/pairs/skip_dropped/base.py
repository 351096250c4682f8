"""A small denoiser whose last convolution starts at zero, as diffusion models' do."""

import torch
from torch import nn


class Denoiser(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.enter = nn.Conv2d(3, width, 3, padding=1)
        self.down = nn.Conv2d(width, width, 3, stride=2, padding=1)
        self.up = nn.ConvTranspose2d(width, width, 2, stride=2)
        self.leave = nn.Conv2d(width, 3, 3, padding=1)
        nn.init.zeros_(self.leave.weight)
        nn.init.zeros_(self.leave.bias)

    def forward(self, image):
        skip = self.enter(image)
        deep = self.up(self.down(skip).tanh())
        return self.leave(deep + skip)


def build():
    return Denoiser(), (torch.randn(2, 3, 16, 16),)
