"""The `torchgate` command: it finds the subcommand, and turns any error into an exit code."""

import importlib
import io
import sys
import traceback
from typing import NoReturn

import click

from .. import __version__
from ..compat.checks.records import Subject
from ..errors import ExitCode, GateError
from ..report.escaping import for_log

# Each command's file, in the order of `--help`.
_COMMANDS = {
    "compare": "compare",
    "init": "init",
    "run": "run",
    "accept": "accept",
    "explain": "explain",
    "bisect": "bisect",
    "report": "report",
    "doctor": "doctor",
    "matrix": "matrix",
    "merge": "merge",
    "sweep": "sweep",
    **{f"check-{subject}": "checks" for subject in Subject},
    "action": "action",
    "comment": "comment",
    "schema": "schema",
}


class _LazyGroup(click.Group):
    """Imports only the command that is asked for, so that the quick ones start at once."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f".{_COMMANDS[cmd_name]}", __package__)
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="torchgate")
def torchgate() -> None:
    """A CI gate for PyTorch models.

    \b
    Exit codes:
      0  every case ran, and none failed
      1  a case failed
      2  the spec, a file or the command line is wrong
      3  evidence is missing
    """


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a model's name may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(_exit_code())


def _exit_code() -> int:
    """Runs the command, and returns its exit code. Errors are printed, never raised."""
    try:
        return int(torchgate(prog_name="torchgate", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        return ExitCode.BAD_INPUT
    except GateError as error:
        click.echo(for_log(str(error)), err=True)
        return error.exit_code
    except click.Abort:
        click.echo("Interrupted.", err=True)
    except OSError as error:
        cause = f"The system refused: {error}. Check its free space and limits, and try again."
        click.echo(for_log(cause), err=True)
    except Exception:  # Python's own exit code, 1, would read as a regression
        click.echo(for_log(traceback.format_exc()), err=True)
        click.echo("torchgate itself crashed. Please report this as a bug.", err=True)
    return ExitCode.NO_EVIDENCE
