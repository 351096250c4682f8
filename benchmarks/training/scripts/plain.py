"""A loop written by hand, with accumulation, an average of the weights, and evaluation."""

import torch
from library import (
    LanguageModel,
    count_targets,
    pad,
    parameter_groups,
    sequences,
    summed_loss,
    warm_up,
)
from torch.utils.data import DataLoader

ACCUMULATE = 2


@torch.no_grad()
def evaluate(model, loader):
    model.eval()
    loss = sum(summed_loss(model(tokens), tokens) for tokens in loader)
    model.train()
    return loss


def main():
    torch.manual_seed(0)
    model = LanguageModel()
    average = {name: weight.detach().clone() for name, weight in model.named_parameters()}
    optimizer = torch.optim.AdamW(parameter_groups(model), lr=3e-3)
    scheduler = warm_up(optimizer)
    loader = DataLoader(sequences(40, seed=1), batch_size=4, shuffle=True, collate_fn=pad)
    held_out = DataLoader(sequences(8, seed=2), batch_size=4, collate_fn=pad)
    for _epoch in range(2):
        for batches in zip(*[iter(loader)] * ACCUMULATE, strict=True):
            last_loss = 0.0
            for tokens in batches:
                loss = summed_loss(model(tokens), tokens) / count_targets(batches)
                loss.backward()
                last_loss += loss.item()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
            for name, weight in model.named_parameters():
                average[name].lerp_(weight.detach(), 1 - 0.999)
        print("held out", evaluate(model, held_out))
    print("last loss", last_loss)


if __name__ == "__main__":
    main()
