"""Runs uv and the spec's own command, in such a way that they can only change a layer."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from ..scripts.process import run_script
from ..workers.environment import inherited_variables
from .indexes import Indexes

_TOOL_SECONDS = 3 * 3600  # a choice: enough to compile CUDA kernels, yet a hang ends
_LINES_SHOWN = 30  # of a failed tool's output. A choice: as a rule, they hold a compiler's error
_CAUSE_LENGTH = 400  # characters. A choice: it must fit into a report
# These would send packages into the user's environment, or hold them to the working tree's.
_WITHHELD = re.compile(
    r"PIP_(USER|TARGET|PREFIX|ROOT|PYTHON|CONSTRAINT|REQUIREMENT)|CONDA_PREFIX|PYTHONPATH"
    r"|UV_(SYSTEM_PYTHON|CONSTRAINT|OVERRIDE|REQUIRE_HASHES|PROJECT|WORKING_DIR)"
)


class CannotBuild(Exception):
    """A layer or an extension could not be made, for the reason in its message."""


@dataclass(frozen=True)
class Tools:
    folder: Path  # where they run, which is where uv finds the project's settings
    indexes: Indexes
    show: Callable[[str], None] | None  # gets the last lines of one that fails

    def uv(self, python: str, *arguments: str, **variables: str) -> str:
        """Runs one of uv's commands that look for packages, and returns what it printed."""
        command = [
            find_uv_bin(),
            *arguments,
            f"--python={python}",
            "--color=never",
            *self.indexes.flags,
        ]
        return self.run(python, command, **variables)

    def run(self, python: str, command: Sequence[str], **variables: str) -> str:
        """Runs a command as if a Python's environment were active, or raises `CannotBuild`."""
        prefix = Path(python).parents[1]
        given = {k: v for k, v in inherited_variables().items() if not _WITHHELD.fullmatch(k)}
        # uv may be in the user's environment, so it comes last, with the programs beside it.
        folders = (prefix / "bin", given.get("PATH", os.defpath), Path(find_uv_bin()).parent)
        active = {
            "PATH": os.pathsep.join(map(str, folders)),
            "VIRTUAL_ENV": str(prefix),
            "UV_PROJECT_ENVIRONMENT": str(prefix),
            "UV_PYTHON": python,
        }
        all_variables = given | self.indexes.variables | active | variables
        run = run_script(list(command), _TOOL_SECONDS, all_variables, (len, len), self.folder)
        if not run.exit_code and not run.timed_out:
            return run.stdout
        lines = (run.stdout + run.stderr).strip().splitlines()
        if self.show:
            self.show("\n".join(lines[-_LINES_SHOWN:]))
        name = Path(command[0]).name
        raise CannotBuild(f"`{name}` failed: {_gist(run.stderr) or run.failure}")


def _gist(errors: str) -> str:
    """Returns a tool's last complaint on one line, without the frame that uv draws around it."""
    lines = errors.strip().splitlines()
    starts = [i for i, line in enumerate(lines) if line.strip().startswith(("error:", "\u00d7"))]
    complaint = " ".join(lines[starts[-1] if starts else -1 :]).partition(" hint:")[0]
    complaint = re.sub(r"\s+(cause|Caused by):", ":", complaint)
    words = re.sub(r"[\u00d7\u2500-\u25ff]", " ", complaint).removeprefix("error:").split()
    return " ".join(words)[:_CAUSE_LENGTH]
