"""A classifier that is trained on the spot, so that its accuracy means something."""

import torch
from torch import nn

CLASSES, FEATURES = 10, 256
CENTRES = torch.randn(CLASSES, FEATURES, generator=torch.Generator().manual_seed(0))


def draw(size):
    labels = torch.randint(CLASSES, (size,))
    return CENTRES[labels] + 4 * torch.randn(size, FEATURES), labels


def classifier():
    model = nn.Sequential(nn.Linear(FEATURES, 1024), nn.ReLU(), nn.Linear(1024, CLASSES))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
    for _ in range(30):
        features, labels = draw(64)
        nn.functional.cross_entropy(model(features), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model, draw(100)[0]


def batches():
    for _ in range(200):
        yield draw(100)


def score(output, labels):
    return output.argmax(-1) == labels
