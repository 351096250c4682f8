"""A loop under Accelerate, in bfloat16 autocast and with loader workers. It sets no seed."""

import torch
from accelerate import Accelerator
from library import LanguageModel, mean_loss, pad, parameter_groups, sequences, warm_up
from torch.utils.data import DataLoader


def main():
    accelerator = Accelerator(gradient_accumulation_steps=2, mixed_precision="bf16", cpu=True)
    model = LanguageModel()
    optimizer = torch.optim.AdamW(parameter_groups(model), lr=3e-3)
    scheduler = warm_up(optimizer)
    rows = sequences(80, seed=1)
    loader = DataLoader(rows, batch_size=4, shuffle=True, collate_fn=pad, num_workers=2)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    scheduler = accelerator.prepare(scheduler)
    for tokens in loader:
        with accelerator.accumulate(model):
            loss = mean_loss(model(tokens), tokens)
            accelerator.backward(loss)
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
    print("last loss", loss.item())


if __name__ == "__main__":
    main()
