"""Gives the base its own copies of the user's files, so that nothing it writes reaches them.

A large file is copied only once something opens it. Until then its copy is an empty stand-in of
the same size, on which we hold a lease: Linux keeps any `open` waiting until we give that up.
"""

import fcntl
import os
import shutil
import signal
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..system.files import access

LARGE_BYTES = 2**23  # a choice: a smaller file is copied in a few milliseconds
_MAX_LEASES = 256  # a choice: each takes a descriptor, of which a process usually has 1,024
_POLL_SECONDS = 0.05  # a choice: how long an `open` may wait before its copy begins
_BUFFER_BYTES = 2**22  # a choice: few system calls, and little memory


@dataclass(frozen=True)
class _StandIn:
    source: Path
    modified: int  # the source's time, in nanoseconds, when the run began
    descriptor: int


class Copier:
    """Copies files, the large ones on demand. Close it when the base is no longer needed."""

    def __init__(self) -> None:
        self._stand_ins: list[_StandIn] = []
        self._is_closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def copy(self, targets: dict[Path, Path]) -> None:
        """Copies each key of `targets` to its value. The largest get the leases."""
        for source in sorted(targets, key=lambda file: -file.stat().st_size):
            with access(source, "copy"):
                if not self._defer(source, targets[source]):
                    shutil.copy2(source, targets[source])
        if self._stand_ins and not self._watcher.is_alive():
            self._watcher.start()

    def close(self) -> None:
        self._is_closed.set()
        if self._watcher.is_alive():
            self._watcher.join()
        for stand_in in self._stand_ins:
            os.close(stand_in.descriptor)

    def _defer(self, source: Path, target: Path) -> bool:
        """Leaves a leased stand-in in place of a copy, and returns whether it did."""
        facts = source.stat()
        if facts.st_size < LARGE_BYTES or len(self._stand_ins) >= _MAX_LEASES:
            return False
        descriptor = os.open(target, os.O_RDWR | os.O_CREAT)
        os.ftruncate(descriptor, facts.st_size)
        shutil.copystat(source, target)
        try:
            # The usual signal for an `open` would end us. This one is ignored.
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        except (OSError, AttributeError):  # another system, or a file system without leases
            os.close(descriptor)
            target.unlink()
            return False
        self._stand_ins.append(_StandIn(source, facts.st_mtime_ns, descriptor))
        return True

    def _watch(self) -> None:
        """Fills each stand-in whose lease is being broken, which means that something opens it."""
        while not self._is_closed.wait(_POLL_SECONDS):
            for stand_in in list(self._stand_ins):
                if fcntl.fcntl(stand_in.descriptor, fcntl.F_GETLEASE) != fcntl.F_WRLCK:
                    self._stand_ins.remove(stand_in)
                    _fill(stand_in)


def _fill(stand_in: _StandIn) -> None:
    """Copies the content into a stand-in, and closes it, which lets the waiting `open` go on.

    The copy stays empty if the working tree's code has rewritten the source since the run began.
    """
    with os.fdopen(stand_in.descriptor, "wb") as copy, suppress(OSError):
        copy.truncate(0)
        with stand_in.source.open("rb") as source:
            shutil.copyfileobj(source, copy, _BUFFER_BYTES)
        copy.flush()
        if stand_in.source.stat().st_mtime_ns != stand_in.modified:
            copy.truncate(0)
        os.utime(stand_in.descriptor, ns=(stand_in.modified, stand_in.modified))
