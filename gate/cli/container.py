"""What a command must do as a container's first process, and as root in a user's folder."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

_IN_IMAGE = "TORCHGATE_IMAGE"  # the variable that our container image sets
_SIGNAL_EXIT_BASE = 128  # shells report death by a signal as this plus its number


@contextmanager
def container_duties(*, always: bool = False) -> Iterator[None]:
    """Runs the block under an init process, and gives root's new files to the folder's owner.

    Process 1 forks and stays behind as init. Owners change only in our image, unless
    `always` says to change them wherever root works in another user's folder.
    """
    if os.getpid() == 1:
        child = os.fork()
        if child:
            _act_as_init(child)
    folder = Path(os.environ.get("GITHUB_WORKSPACE", "."))
    is_in_users_folder = os.geteuid() == 0 and folder.is_dir() and folder.stat().st_uid != 0
    if not is_in_users_folder or not (always or _IN_IMAGE in os.environ):
        yield
        return
    before = set(_owned_by_root(folder))
    try:
        yield
    finally:  # a file left to root can't be deleted, so the runner's next checkout would fail
        owner = folder.stat()
        for path in set(_owned_by_root(folder)) - before:
            with suppress(OSError):
                os.lchown(path, owner.st_uid, owner.st_gid)


def _act_as_init(child: int) -> NoReturn:
    """Passes signals to the child and reaps orphans, and then exits as the child did."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: os.kill(child, number))
    while True:
        ended, status = os.wait()
        if ended == child:
            break
    exit_code = os.waitstatus_to_exitcode(status)  # negative for a signal
    os._exit(exit_code if exit_code >= 0 else _SIGNAL_EXIT_BASE - exit_code)


def _owned_by_root(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in folders + files):
            with suppress(OSError):
                if path.lstat().st_uid == 0:
                    yield path
