"""What this machine is."""

import os
import platform
import subprocess
import sys
from contextlib import suppress
from pathlib import Path


def usable_cores() -> int:
    """A container sees the host's cores, so its quota counts too."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return max(1, min(cores, quota // period))
    return cores


def processor() -> str:
    """From nothing that moves between runs, such as the clock or the host's name."""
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
