"""How a run ends."""

import signal

import click

from ..errors import ExitCode, FileAccessError
from ..records import Run, Verdict
from ..report.escaping import for_log
from ..report.markdown import render_summary
from ..store.results import append_step_summary

EXIT_CODES = {
    Verdict.PASS: ExitCode.PASSED,
    Verdict.FAIL: ExitCode.FAILED,
    Verdict.ERROR: ExitCode.NO_EVIDENCE,
}


def end_on_signals() -> None:
    """A cancelled job ends as on Ctrl-C, and a second signal can't cut its reports short."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # `nohup` has its say
        numbers.append(signal.SIGHUP)

    def interrupt(*_: object) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in numbers:
        signal.signal(number, interrupt)


def finish(run: Run) -> ExitCode:
    try:
        append_step_summary(lambda room: render_summary(run, room))
    except FileAccessError as error:  # the verdict stands all the same
        click.echo(for_log(f"Warning: GITHUB_STEP_SUMMARY: {error}"), err=True)
    return EXIT_CODES[run.verdict]
