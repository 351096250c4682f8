"""`torchgate sweep` runs a script for each combination of its options' values."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from ..compat.sweeps.configs import Config, make_configs
from ..compat.sweeps.runs import ERROR, INDEX, Row, Sweep
from ..errors import ExitCode, FileAccessError
from ..report.escaping import for_log
from ..units import count
from . import options
from .ending import end_on_signals

# Choices that keep the progress line of a run short. The table has everything.
_SHOWN_METRICS = 10
_SHOWN_VALUE_CHARACTERS = 40


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("script")
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="[--NAME A,B]...")
@options.out
@click.option(
    "--timeout", type=options.DURATION, default="600s", help="For each run.", show_default=True
)
@click.option("--keep-going", is_flag=True, help="Carry on after a run fails.")
@click.option("--start", type=click.IntRange(0), default=0, help="Restart at this index, from 0.")
@click.option("--dump", is_flag=True, help="Point ONNXRT_DUMP_PATH into the run's folder.")
@click.option("--missing", multiple=True, metavar="NAME=VALUE", help="For a metric not printed.")
@click.option("--python", default=sys.executable, metavar="PATH", help="Runs the script.")
def sweep(
    script: str,
    words: tuple[str, ...],
    out: str,
    timeout: float,
    keep_going: bool,
    start: int,
    dump: bool,
    missing: tuple[str, ...],
    python: str,
) -> ExitCode:
    """Run SCRIPT, a file or module, for each combination of values, and collect its metrics.

    It prints them as `:name,value;`. Its options go after `--` if one has a name of ours.
    """
    configs = _configs(words)
    folder = Path(out)
    if script.endswith(".py") and not Path(script).is_file():
        raise click.BadParameter(f"there is no file `{script}`.", param_hint="SCRIPT")
    if start >= len(configs):
        raise click.BadParameter(f"the last index is {len(configs) - 1}.", param_hint="--start")
    if not all("=" in pair for pair in missing):
        raise click.BadParameter("write it as NAME=VALUE.", param_hint="--missing")
    defaults = dict(pair.split("=", 1) for pair in missing)
    table = folder / "sweep.csv"
    if table.exists() and not _is_a_sweeps_table(table):
        raise FileAccessError(f"{table}: torchgate did not write it. Give another --out.")
    end_on_signals()
    plan = Sweep(
        script,
        configs,
        start,
        timeout,
        python,
        table=table,
        logs=folder / "sweep-logs",
        dump=folder / "dump" if dump else None,
        missing=defaults,
    )
    return _run(plan, keep_going=keep_going)


def _is_a_sweeps_table(path: Path) -> bool:
    """Looks for two columns that every sweep writes side by side, perhaps as the very first."""
    return f",{INDEX},{ERROR},".encode() in b"," + path.read_bytes()


def _run(plan: Sweep, *, keep_going: bool) -> ExitCode:
    """Runs the sweep and prints its progress. Failures from before a restart still count."""
    failed = [record.cells[INDEX] for record in plan.earlier_records() if record.cells.get(ERROR)]
    rows = plan.run()  # lazy: each `next` runs the script once
    total = len(plan.configs)
    for index in range(plan.start, total):
        _say(f"[{index + 1}/{total}] {shlex.join(plan.command(index)[1:])}")
        try:
            row = next(rows)
        except KeyboardInterrupt:
            _say(f"Interrupted. To go on from here, add `--start {index}`.")
            return ExitCode.NO_EVIDENCE
        _say(f"  {_outcome(row, plan.configs[index])}")
        if row[ERROR]:
            failed.append(str(index))
            if not keep_going:
                _say(f"Stopped. `--start {index}` goes on from here, and `--keep-going` past it.")
                break
    tally = "Done"
    if failed:
        tally = f"{count(len(failed), 'run')} failed, at index {', '.join(failed)}"
    _say(f"\n{tally}. Results: {plan.table}. Output: {plan.logs}")
    return ExitCode.FAILED if failed else ExitCode.PASSED


def _outcome(row: Row, config: Config) -> str:
    if row[ERROR]:
        return f"FAILED: {row[ERROR]}"
    columns = list(row)  # the configuration, then the metrics, and then INDEX
    metrics = columns[len(config) : columns.index(INDEX)]
    return ", ".join(
        f"{name}={str(row[name])[:_SHOWN_VALUE_CHARACTERS]}" for name in metrics[:_SHOWN_METRICS]
    )


def _configs(words: Sequence[str]) -> list[Config]:
    """Expands the script's options, each `--NAME A,B`, `--NAME=A,B` or a bare `--NAME`."""
    given: Config = {}
    name = ""
    for word in words:
        if word.startswith("--") and word != "--":
            name, has_value, value = word.removeprefix("--").partition("=")
            if name in given:
                raise click.UsageError(f"`--{name}` is there twice. Write `--{name} A,B`.")
            given[name] = value if has_value else None
        elif name and given[name] is None:
            given[name] = word
        else:
            raise click.UsageError(f"`{word}` belongs to no option. Write `--NAME A,B`.")
    try:
        return make_configs(given)
    except ValueError as error:
        raise click.UsageError(f"{error}. Split the sweep.") from error


def _say(text: str) -> None:
    click.echo(for_log(text))
