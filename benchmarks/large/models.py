"""Models whose call takes 2 s or more on one thread, and four ways to make one 10% slower."""

import math
import time
import timeit

import torch
from torch import nn

LENGTH = 128
CALL_SECONDS = 2.3
BATCH = 16  # `print_sizes` gives the one for this machine
SLOWER_BY = None
EXTRA_SECONDS = 0.0
LOOP_STEPS = 0


class Stack(nn.Module):
    """Ten equal layers, so that running one of them twice is 10% of real added work."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True) for _ in range(10)
        )

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        if SLOWER_BY == "operators":
            self.layers[0](x)
        elif SLOWER_BY == "a sleep":
            time.sleep(EXTRA_SECONDS)
        elif SLOWER_BY == "a loop":
            count_to(LOOP_STEPS)
        elif SLOWER_BY == "a loop until a deadline":
            deadline = time.perf_counter() + EXTRA_SECONDS
            while time.perf_counter() < deadline:
                pass
        return x


def count_to(steps):
    total = 0
    for step in range(steps):
        total += step


def seconds_of_call(model, inputs):
    with torch.no_grad():
        return min(timeit.repeat(lambda: model.eval()(**inputs), number=1, repeat=2))


def print_sizes(factory):
    """Prints the batch of a long call, and the Python work that takes a tenth of such a call."""
    batch = BATCH
    for _ in range(2):  # a larger batch no longer fits the processor's cache
        batch = math.ceil(batch * CALL_SECONDS / seconds_of_call(*factory(batch)))
    tenth = seconds_of_call(*factory(batch)) / 10
    print(f"BATCH = {batch}")
    step = min(timeit.repeat(lambda: count_to(10**6), number=1)) / 10**6
    print(f"EXTRA_SECONDS, LOOP_STEPS = {tenth}, {round(tenth / step)}")


def stack(batch=None):
    return Stack(), {"x": torch.randn(batch or BATCH, 128, 256)}


def minilm(batch=None):
    import transformers as hf

    hf.logging.set_verbosity_error()
    ids = torch.randint(1000, 20_000, (batch or BATCH, LENGTH))
    model = hf.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return model, {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
