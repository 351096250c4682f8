"""Stops a worker before it takes the whole runner down with it."""

import re
from contextlib import suppress
from pathlib import Path

import psutil

from ...records import Failure, Measurement, Status
from ...units import size
from .trees import process_tree

_CGROUP = Path("/sys/fs/cgroup")
_RESERVE_SHARE, _MAX_RESERVE = 0.05, 2**30
# A worker with less than this share of the memory is not the one to blame for a shortage.
_CULPRIT_SHARE = 0.25


def overuse(pid: int, limit: int | None, with_children: bool = True) -> Failure | None:
    """Why the worker has to go, if it does."""
    total, available = _memory()
    is_short = available < _reserve(total)
    if not (limit or is_short):
        return None
    used = _resident_bytes(pid, with_children)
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
    """Beside one such worker. Two that make memory tight leave none for their forks' calls."""
    return has_room_for(resident_bytes) and 2 * resident_bytes < (1 - _CULPRIT_SHARE) * _memory()[0]


def is_memory_tight() -> bool:
    total, available = _memory()
    return available < _CULPRIT_SHARE * total


def may_be_crowded_out(measurement: Measurement, oom_kills_before: int | None) -> bool:
    """Whether a side that failed might not, given the whole machine."""
    failure, duel = measurement.failure, measurement.duel
    statuses = {measurement.status, duel.status if duel else Status.PASS} - {Status.PASS}
    if not statuses or (failure and failure.limit):
        return False
    # The kernel may have picked a compiler, whose death then shows as a plain error.
    return bool(statuses & {Status.OOM, Status.TIMEOUT}) or kernel_oom_kills() != oom_kills_before


def kernel_oom_kills() -> int | None:
    return _counter(Path("/proc/vmstat"), "oom_kill ")


def _reserve(total: int) -> float:
    return min(_RESERVE_SHARE * total, _MAX_RESERVE)


def _memory() -> tuple[int, int]:
    """Total and available bytes. A container sees the host's, so its own limit counts too."""
    host = psutil.virtual_memory()
    limit, used = _counter(_CGROUP / "memory.max", ""), _counter(_CGROUP / "memory.stat", "anon ")
    if limit is None or used is None:
        return host.total, host.available
    return min(host.total, limit), min(host.available, max(0, limit - used))


def _counter(file: Path, label: str) -> int | None:
    with suppress(OSError):
        if match := re.search(rf"^{label}(\d+)$", file.read_text(), re.MULTILINE):
            return int(match[1])
    return None


def _resident_bytes(pid: int, with_children: bool) -> int:
    total = 0
    for process in process_tree(pid)[: None if with_children else 1]:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total
