"""The floor: one process loads a model, compiles it cold, and runs it for 2 s."""

import importlib
import sys
import time

import torch

if __name__ == "__main__":
    name, device, backend = sys.argv[1:]
    model, inputs = getattr(importlib.import_module("models"), name)()
    inputs = {key: value.to(device) for key, value in inputs.items()}
    model = model.eval().to(device)
    compiled = model if backend == "eager" else torch.compile(model, backend=backend)
    with torch.no_grad():
        compiled(**inputs)
        end = time.perf_counter() + 2
        while time.perf_counter() < end:
            compiled(**inputs)
