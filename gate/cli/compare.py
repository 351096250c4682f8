"""`torchgate compare` compares one command's results with the base's, with no spec."""

from typing import Any

import click

from ..errors import ExitCode
from ..records import DEFAULT_SPEC, Check, Invocation
from . import options
from .run import run_invocation


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--base",
    metavar="REF",
    required=True,
    help="The git commit to compare with. For the main branch, that is the merge base. "
    "`previous-tag` is the last release.",
)
@options.steps
@click.option("--performance", is_flag=True, help="Also duel its time and its peak memory.")
@click.option(
    "--timeout", type=options.DURATION, help="For each run, or each test. Default: 10 minutes."
)
@options.out
@options.fail_on
@options.python
@options.base_python
@options.shard
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def compare(*, performance: bool, **arguments: Any) -> ExitCode:
    """Compare what COMMAND computes, here and on the base.

    \b
    COMMAND runs your tests, a script or a training, as they are:
      torchgate compare --base main -- pytest tests/models
      torchgate compare --base main --steps 8 -- python train.py
    """
    checks = tuple(Check) if performance else ()
    # Every other option is named after its field of `Invocation`.
    return run_invocation(Invocation(DEFAULT_SPEC, checks=checks, **arguments))
