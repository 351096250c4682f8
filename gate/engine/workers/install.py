"""Installs the user's requirements into the workers' Pythons."""

import subprocess
from collections.abc import Callable, Iterable, Sequence

from ...errors import ActionError
from ...records import Device
from .environment import default_python, inherited_variables
from .trees import kill_tree


def install(
    arguments: Sequence[str],
    devices: Iterable[Device],
    python: str | None,
    show: Callable[[str], None],
) -> None:
    """Runs `pip install` in each device's Python, and passes each line of its output to `show`.

    A device that names its own Python is left out, as that is the user's to set up.
    """
    targets = {default_python(device.name, python) for device in devices if not device.python}
    for target in sorted(targets):
        try:
            exit_code = _run([target, "-m", "pip", "install", *arguments], show)
        except OSError as error:
            raise ActionError(f"Can't start {target}: {error.strerror}. Check `python`.") from error
        if exit_code:
            raise ActionError(
                f"`pip install` failed for {target}, as the log shows. Check the input `install`."
            )


def _run(command: list[str], show: Callable[[str], None]) -> int:
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=inherited_variables(),
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        assert process.stdout
        try:
            for line in process.stdout:
                show(line)
        except KeyboardInterrupt:
            kill_tree(process.pid)  # in its own session, it got no signal
            raise
        return process.wait()
