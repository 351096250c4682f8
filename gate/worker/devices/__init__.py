"""The devices that a model can run on. A new kind is a file, and an entry in `registry.py`.

base.py         `Hardware`: what every device provides, and the CPU
accelerator.py  CUDA, and whatever else `torch.accelerator` serves
xla.py          torch_xla's device
registry.py     opens the device that a spec names
"""

from .base import Hardware
from .registry import open_base, open_device, preload

__all__ = ["Hardware", "open_base", "open_device", "preload"]
