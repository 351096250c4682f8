"""Tells how much memory is left, and when a worker must go before it takes the machine down."""

import re
from contextlib import suppress
from pathlib import Path

import psutil

from ...records import Failure, Measurement, Status
from ...units import size
from .trees import process_tree

_CGROUP = Path("/sys/fs/cgroup")
# The memory that is kept free: a share of the total, up to a maximum. A choice: more wastes memory,
# and less lets the kernel kill something before the next check.
_RESERVE_SHARE = 0.05
_MAX_RESERVE_BYTES = 2**30
# A worker with less than this share of the memory is not the one to blame for a shortage.
# Memory is also *tight* when less than this share is left. A choice: a lower one blames bystanders.
_CULPRIT_SHARE = 0.25


def overuse(pid: int, limit: int | None, *, with_children: bool = True) -> Failure | None:
    """Returns why a process must be killed for the memory that it holds, or None."""
    total, available = _memory()
    is_short = available < _reserve(total)
    if not (limit or is_short):
        return None
    used = _resident_bytes(pid, with_children=with_children)
    if limit and used > limit:
        cause = f"it held {size(used / 1e9)}, over its `memory_limit` of {size(limit / 1e9)}"
        return Failure(Status.OOM, cause, limit="memory_limit")
    if is_short and used > _CULPRIT_SHARE * total:
        cause = f"it held {size(used / 1e9)}, and the machine had {size(available / 1e9)} left"
        return Failure(Status.OOM, cause)
    return None


def has_room_for(resident_bytes: int) -> bool:
    total, available = _memory()
    return resident_bytes < available - _reserve(total)


def has_room_for_second(resident_bytes: int) -> bool:
    """Tells whether a second worker of this size fits beside the one that is running."""
    total, _ = _memory()
    # Two that make memory tight leave none for their forks' calls.
    return has_room_for(resident_bytes) and 2 * resident_bytes < (1 - _CULPRIT_SHARE) * total


def is_memory_tight() -> bool:
    total, available = _memory()
    return available < _CULPRIT_SHARE * total


def may_be_crowded_out(measurement: Measurement, oom_kills_before: int | None) -> bool:
    """Tells whether a case, or its base, failed in a way that it might not if it ran alone."""
    statuses = {measurement.status}
    if measurement.duel:
        statuses.add(measurement.duel.status)
    if statuses == {Status.PASS}:
        return False
    if measurement.failure and measurement.failure.limit:  # it broke a limit of its own
        return False
    if Status.OOM in statuses or Status.TIMEOUT in statuses:
        return True
    # The kernel may have picked a compiler, whose death then shows as a plain error.
    return kernel_oom_kills() != oom_kills_before


def kernel_oom_kills() -> int | None:
    """Returns how many processes Linux has killed for lack of memory since it started."""
    return _counter(Path("/proc/vmstat"), "oom_kill ")


def _reserve(total: int) -> float:
    return min(_RESERVE_SHARE * total, _MAX_RESERVE_BYTES)


def _memory() -> tuple[int, int]:
    """Returns the total and the available bytes, within a container's limit if there is one."""
    host = psutil.virtual_memory()
    limit = _counter(_CGROUP / "memory.max", "")
    used = _counter(_CGROUP / "memory.stat", "anon ")
    if limit is None or used is None:
        return host.total, host.available
    return min(host.total, limit), min(host.available, max(0, limit - used))


def _counter(file: Path, label: str) -> int | None:
    """Reads the number that follows a label in one of the kernel's files, if it is there."""
    with suppress(OSError):
        if match := re.search(rf"^{label}(\d+)$", file.read_text(), re.MULTILINE):
            return int(match[1])
    return None


def _resident_bytes(pid: int, *, with_children: bool) -> int:
    processes = process_tree(pid)
    if not with_children:
        processes = processes[:1]
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total
