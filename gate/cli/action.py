"""`torchgate action` is the GitHub Action's entry point."""

import click

from ..commands.action import output_shards, run_action
from ..commands.action.comment import comment_on_finished_run
from ..commands.action.step import report_error
from ..errors import ExitCode, GateError
from ..github.event import Event
from ..github.inputs import read_inputs, take_token
from ..report.console import Console
from .container import container_duties
from .ending import EXIT_CODES, end_on_signals


@click.command()
def action() -> ExitCode:
    """Run as a GitHub Action, from the INPUT_ and GITHUB_ variables."""
    token = take_token()  # first, so that no child process inherits it
    with container_duties(always=True):
        end_on_signals()
        try:
            inputs = read_inputs()
            event = Event.current()
            if inputs.shard_budget:
                output_shards(inputs, inputs.shard_budget)
                return ExitCode.PASSED
        except GateError as error:
            report_error(error)
            raise
        if inputs.comment_from:
            comment_on_finished_run(inputs, event, token)
            return ExitCode.PASSED
        run = run_action(inputs, event, token, Console())
    is_excused = inputs.report_only and not run.was_interrupted
    return ExitCode.PASSED if is_excused else EXIT_CODES[run.verdict]
