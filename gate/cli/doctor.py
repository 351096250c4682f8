"""`torchgate doctor` tells what can run on this machine."""

from pathlib import Path

import click

from ..commands.doctor import examine
from ..errors import ExitCode
from ..records import DEFAULT_SPEC
from ..report.console import Console
from . import options


@click.command()
@click.argument("spec", required=False, type=click.Path(path_type=Path))
@options.python
def doctor(spec: Path | None, python: str | None) -> ExitCode:
    """Tell what each of SPEC's Pythons can run here, and what is missing.

    SPEC defaults to torchgate.yaml. Where there is none, it tries every backend.
    """
    if spec is None and Path(DEFAULT_SPEC).exists():
        spec = Path(DEFAULT_SPEC)
    return ExitCode.PASSED if examine(spec, python, Console()) else ExitCode.NO_EVIDENCE
