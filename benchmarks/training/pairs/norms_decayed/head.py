import torch
from torch import nn


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(16, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, 4)
        )

    def forward(self, x, labels):
        return nn.functional.cross_entropy(self.layers(x), labels)


def build():
    return Classifier(), (torch.randn(32, 16), torch.randint(4, (32,)))


def make_optimizer(parameters, model):
    decayed, spared = [], []
    for name, parameter in model.named_parameters():
        exempt = name.endswith("bias") or "norm" in name
        (spared if exempt else decayed).append(parameter)
    groups = [{"params": decayed, "weight_decay": 0.01}, {"params": spared, "weight_decay": 0.0}]
    return torch.optim.AdamW(groups, lr=1e-3)


def main():
    torch.manual_seed(0)
    model, batch = build()
    optimizer = make_optimizer(model.parameters(), model)
    for step in range(8):
        optimizer.zero_grad()
        loss = model(*batch)
        loss.backward()
        optimizer.step()
        print(f"step {step} loss {loss.item():.6f}")


if __name__ == "__main__":
    main()
