"""How a command ends: on a signal, or with the step's summary and the verdict's exit code."""

import signal

import click

from ..errors import ExitCode, FileAccessError
from ..records import Run, Verdict
from ..report.escaping import for_log
from ..report.markdown import render_summary
from ..store.results import append_step_summary

EXIT_CODES = {
    Verdict.PASS: ExitCode.PASSED,
    Verdict.INCONCLUSIVE: ExitCode.PASSED,
    Verdict.FAIL: ExitCode.FAILED,
    Verdict.ERROR: ExitCode.NO_EVIDENCE,
}


def end_on_signals() -> None:
    """Makes a cancelled job end as on Ctrl-C. Later signals are ignored, so reports get written."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # under `nohup`, it stays ignored
        numbers.append(signal.SIGHUP)

    def interrupt(*_: object) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in numbers:
        signal.signal(number, interrupt)


def finish(run: Run) -> ExitCode:
    """Appends the run to GitHub's step summary, if there is one, and returns its exit code."""
    try:
        append_step_summary(lambda room: render_summary(run, room))
    except FileAccessError as error:  # the verdict stands all the same
        click.echo(for_log(f"Warning: GITHUB_STEP_SUMMARY: {error}"), err=True)
    return EXIT_CODES[run.verdict]
