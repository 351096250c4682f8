import torch
from torch import nn

STEPS, ACCUMULATE = 8, 4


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


def make_optimizer(parameters):
    return torch.optim.AdamW(parameters, lr=1e-2)


def main():
    torch.manual_seed(0)
    model, (x, labels) = build()
    optimizer = make_optimizer(model.parameters())
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.05, total_iters=STEPS)
    batches = list(zip(x.chunk(ACCUMULATE), labels.chunk(ACCUMULATE), strict=True)) * STEPS
    for index, batch in enumerate(batches, 1):
        loss = model(*batch)
        (loss / ACCUMULATE).backward()
        if index % ACCUMULATE == 0:
            optimizer.step()
            optimizer.zero_grad()
            print(f"step {index // ACCUMULATE} loss {loss.item():.6f}")
            scheduler.step()


if __name__ == "__main__":
    main()
