"""`torchgate sweep` as Python functions.

A sweep runs a script once for each configuration of its arguments. Each run gives a row: a dict of
that configuration, the metrics that the script printed, and facts about the run.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..compat.sweeps.configs import Config
from ..compat.sweeps.runs import ERROR, INDEX, Row, Sweep
from ..errors import BenchmarkError

# A choice: longer text, such as a script's output, would make a printed table unreadable.
_MAX_BRIEF_LENGTH = 300


def run_benchmark(
    script_name: str,
    configs: Sequence[Config],
    verbose: int = 0,
    stop_if_exception: bool = True,
    dump: bool = False,
    temp_output_data: str | os.PathLike[str] | None = None,
    dump_std: str | os.PathLike[str] | None = None,
    start: int = 0,
    summary: Callable[[Any], object] | None = None,
    timeout: float = 600,
    missing: Mapping[str, Any] | None = None,
) -> list[Row]:
    """Runs the script for each configuration from index `start` on, and returns the rows.

    After each run, the table so far is saved to `temp_output_data`, and `summary` is called with it
    as a DataFrame. `dump_std` is a folder for each run's stdout and stderr. `dump` points
    `ONNXRT_DUMP_PATH` into the folder `dump`. `missing` has defaults for metrics that a run didn't
    print. With `stop_if_exception`, a run that fails raises `BenchmarkError`.
    """
    if not configs:
        raise ValueError("there is no configuration, so nothing would run")
    sweep = Sweep(
        os.fspath(script_name),
        configs,
        start=start,
        timeout=timeout,
        table=Path(temp_output_data) if temp_output_data else None,
        logs=Path(dump_std) if dump_std else None,
        dump=Path("dump") if dump else None,
        missing=missing or {},
    )
    rows = []
    for row in sweep.run():
        rows.append(row)
        index = row[INDEX]
        if verbose:
            outcome = row[ERROR] or "done"
            print(f"[{index + 1}/{len(configs)}] {configs[index]} {outcome}", flush=True)
        if summary:
            summary(make_dataframe_from_benchmark_data(rows, detailed=False))
        if row[ERROR] and stop_if_exception:
            raise BenchmarkError(f"{script_name}, run {index}, with {configs[index]}: {row[ERROR]}")
    return rows


def make_dataframe_from_benchmark_data(
    data: Sequence[Row], detailed: bool = True, string_limit: int = 2000
) -> Any:
    """Returns the rows as a pandas DataFrame, with text cut to `string_limit` characters.

    Unless `detailed`, text of several lines or of over 300 characters is left out.
    """
    import pandas  # slow to import

    table = []
    for row in data:
        cells = {}
        for name, value in row.items():
            if not isinstance(value, str):
                cells[name] = value
            elif detailed or _is_brief(value):
                cells[name] = value[:string_limit]
        table.append(cells)
    return pandas.DataFrame(table)


def _is_brief(text: str) -> bool:
    return "\n" not in text and len(text) <= _MAX_BRIEF_LENGTH
