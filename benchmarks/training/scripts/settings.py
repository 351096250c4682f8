"""One loop that can accumulate, run on several ranks, and resume, each with or without a fault."""

import argparse
import os

import torch
from library import (
    LanguageModel,
    count_targets,
    pad,
    sequences,
    summed_loss,
    warm_up,
)
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

STEPS, BATCH = 8, 8


def parallel(model, kind):
    if kind == "ddp":
        return DistributedDataParallel(model)
    from torch.distributed import device_mesh, fsdp

    if kind == "fsdp1":
        return fsdp.FullyShardedDataParallel(
            model, device_id=torch.device("cpu"), use_orig_params=True
        )
    mesh = device_mesh.init_device_mesh("cpu", (distributed.get_world_size(),))
    for module in (*model.blocks, model):
        fsdp.fully_shard(module, mesh=mesh)
    return model


def main(options):
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    torch.manual_seed(0)
    model = LanguageModel(options.dropout)
    if ranks > 1:
        distributed.init_process_group("gloo")
        model = parallel(model, options.parallel)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    scheduler = warm_up(optimizer)
    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
    start = 0
    if options.resume:
        saved = torch.load(options.checkpoint)
        start = saved["step"]
        for name, part in parts.items():
            if options.fault != f"forgets-{name}":
                part.load_state_dict(saved[name])
        if options.fault != "forgets-generator":
            torch.set_rng_state(saved["generator"])

    rows = sequences(STEPS * BATCH, seed=1)
    for step in range(start, options.until):
        batch = rows[step * BATCH : (step + 1) * BATCH]
        own = batch[0 if options.fault == "same-rows" else rank :: ranks]
        for index in range(options.accumulate):
            tokens = pad(own[index :: options.accumulate])
            targets = count_targets([pad(batch)]) / ranks
            if options.fault == "mean-of-means":
                targets = count_targets([tokens]) * options.accumulate
            (summed_loss(model(tokens), tokens) / targets).backward()
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
    if ranks == 1:
        saved = {name: part.state_dict() for name, part in parts.items()}
        saved |= {"step": options.until, "generator": torch.get_rng_state()}
        torch.save(saved, options.checkpoint)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--accumulate", type=int, default=1)
    parser.add_argument("--dropout", type=float, default=0.0)
    parser.add_argument("--parallel", choices=("ddp", "fsdp1", "fsdp2"), default="ddp")
    parser.add_argument("--until", type=int, default=STEPS)
    parser.add_argument("--resume", action="store_true")
    parser.add_argument("--checkpoint", default="last.pt")
    parser.add_argument("--fault", default="")
    main(parser.parse_args())
