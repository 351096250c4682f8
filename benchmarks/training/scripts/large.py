"""Trains 100 million parameters on 512 tokens a step, and prints what each step took."""

import resource
import time

import torch
from library import VOCABULARY, LanguageModel, mean_loss

model = LanguageModel(dropout=0.0, width=768, depth=16)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
for step in range(1, 4):
    start = time.perf_counter()
    tokens = torch.randint(1, VOCABULARY, (4, 128))
    mean_loss(model(tokens), tokens).backward()
    optimizer.step()
    optimizer.zero_grad()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(f"step {step}: {time.perf_counter() - start} s, {peak} MB")
