"""Describes the machine that a sweep runs on, for the columns of its table."""

import functools
import json
import os
import platform
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...system.host import processor

# The device files of NVIDIA, ROCm and WSL. Without one, importing torch to ask is wasted time.
_CARD_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
# A choice: long enough for a cold import of torch, yet a hung driver does not hang the sweep.
_ASK_TORCH_SECONDS = 120
_ASK_TORCH = """
import json, torch
print(json.dumps([torch.cuda.get_device_name(), torch.cuda.get_device_capability()]))
"""


def get_processor_name() -> str:
    return processor()


def get_machine(capability_as_str: bool = True) -> dict[str, Any]:
    """Describes this machine. A GPU's capability is text such as "9.0", or else a tuple."""
    return describe_machine(sys.executable, capability_as_str=capability_as_str)


def describe_machine(python: str, *, capability_as_str: bool = True) -> dict[str, Any]:
    """Describes this machine, with the GPU that torch finds under the given Python."""
    card = _find_card(python)
    facts: dict[str, Any] = {
        "machine": platform.machine(),
        "architecture": "/".join(filter(None, platform.architecture())),
        "processor": platform.processor(),
        "version": sys.version.split()[0],
        "cpu": os.cpu_count(),
        "executable": python,
        "processor_name": processor(),
        "system": platform.system(),
        "has_cuda": card is not None,
    }
    if card:
        name, capability = card
        facts["capability"] = ".".join(map(str, capability)) if capability_as_str else capability
        facts["device_name"] = name
    return facts


@functools.cache
def _find_card(python: str) -> tuple[str, tuple[int, ...]] | None:
    """Returns the GPU's name and capability. Another process asks, so ours holds no GPU memory."""
    if any(Path(driver).exists() for driver in _CARD_DRIVERS):
        with suppress(OSError, ValueError, IndexError, subprocess.TimeoutExpired):
            command = [python, "-c", _ASK_TORCH]
            done = subprocess.run(
                command, capture_output=True, check=False, timeout=_ASK_TORCH_SECONDS
            )
            name, capability = json.loads(done.stdout.splitlines()[-1])
            return name, tuple(capability)
    return None
