"""Names the kind of machine, from nothing that moves between runs, such as clock or host name."""

import platform
import subprocess
import sys
from pathlib import Path

import torch

from ..records import Device, Environment, Status
from ..units import count
from .failures import CaseFailed


def describe(device: Device) -> Environment:
    instructions = torch.backends.cpu.get_cpu_capability()
    machine = f"{_processor()} {instructions} / {count(device.threads, 'thread')}"
    return Environment(machine, str(torch.__version__), platform.python_version())


def require(device: Device) -> None:
    if device.name != "cpu":
        cause = f"this version of torchgate runs on the CPU only, not on `{device.name}`"
        raise CaseFailed(Status.UNAVAILABLE, cause)


def _processor() -> str:
    if sys.platform == "darwin":
        command = ["sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.check_output(command, text=True).strip()
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    facts = {key.strip(): " ".join(value.split()) for key, _, value in lines}
    name = facts.get("model name") or platform.machine()
    # Hypervisors give several generations one name. The numbers still tell them apart.
    keys = ("cpu family", "model", "CPU implementer", "CPU part")
    generation = ":".join(facts[key] for key in keys if key in facts)
    return f"{name} ({generation})" if generation else name
