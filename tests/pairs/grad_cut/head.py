"""An image tower and a classifier, trained together."""

import torch
import torch.nn.functional as F
from torch import nn


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.tower = nn.Sequential(nn.Conv2d(3, 8, 3), nn.GELU(), nn.Conv2d(8, 16, 3), nn.GELU())
        self.classify = nn.Linear(16, 5)

    @torch.no_grad()
    def features(self, images):
        return self.tower(images).mean((2, 3))

    def forward(self, images, labels):
        logits = self.classify(self.features(images))
        return {"loss": F.cross_entropy(logits, labels), "logits": logits}


def build():
    return Tagger(), (torch.randn(4, 3, 16, 16), torch.randint(5, (4,)))
