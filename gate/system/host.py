"""Describes the processor that torchgate runs on."""

import os
import platform
import subprocess
import sys
from contextlib import suppress
from pathlib import Path


def usable_cores() -> int:
    """Counts the cores that this process may use, within its container's quota."""
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    with suppress(OSError, ValueError):  # no cgroup, or a quota of "max"
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return max(1, min(cores, quota // period))
    return cores


def processor() -> str:
    """Names the processor, with nothing that varies between runs, such as its current clock."""
    if sys.platform == "darwin":
        command = ["sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.check_output(command, text=True).strip()
    facts = {}
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        key, _, value = line.partition(":")
        facts[key.strip()] = " ".join(value.split())
    name = facts.get("model name") or platform.machine()
    # Hypervisors give several generations one name. The numbers still tell them apart.
    keys = ("cpu family", "model", "CPU implementer", "CPU part")
    generation = ":".join(facts[key] for key in keys if key in facts)
    return f"{name} ({generation})" if generation else name
