import traceback
from types import SimpleNamespace

import pytest
import torch


@pytest.fixture(autouse=True)
def quick_seeding(monkeypatch):
    """With each seed, torch notes the stack for a later error, which is slow under pytest."""
    without_stacks = SimpleNamespace(**vars(traceback) | {"format_stack": list})
    for accelerator in (torch.cuda, torch.xpu):
        monkeypatch.setattr(accelerator, "traceback", without_stacks, raising=False)
