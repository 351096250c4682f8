"""The milliseconds per later token in a plain call of `generate`, by the time of each token."""

import sys
import time

import torch
from models import NEW_TOKENS, distilgpt2


def per_token():
    times = []

    def note(_, scores):
        times.append(time.perf_counter())
        return scores

    model.generate(**prompt, max_new_tokens=NEW_TOKENS, eos_token_id=None, logits_processor=[note])
    return 1e3 * (times[-1] - times[0]) / (len(times) - 1)


if __name__ == "__main__":
    torch.manual_seed(0)
    model, prompt = distilgpt2()
    per_token()
    print("ready", flush=True)
    for _ in sys.stdin:
        print((per_token() + per_token()) / 2, flush=True)
