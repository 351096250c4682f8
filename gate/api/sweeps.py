"""`torchgate sweep` as functions."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..compat.sweeps.configs import Config
from ..compat.sweeps.runs import ERROR, INDEX, Row, Sweep
from ..errors import BenchmarkError

_LONG = 300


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
    """A dict for each run from `start` on. After each, `summary` gets the DataFrame so far."""
    if not configs:
        raise ValueError("there is no configuration, so nothing would run")
    table, logs = (Path(name) if name else None for name in (temp_output_data, dump_std))
    sweep = Sweep(
        os.fspath(script_name),
        configs,
        start,
        timeout,
        table=table,
        logs=logs,
        dump=Path("dump") if dump else None,
        missing=missing or {},
    )
    rows = []
    for row in sweep.run():
        rows.append(row)
        index = row[INDEX]
        if verbose:
            print(
                f"[{index + 1}/{len(configs)}] {configs[index]} {row[ERROR] or 'done'}", flush=True
            )
        if summary:
            summary(make_dataframe_from_benchmark_data(rows, detailed=False))
        if row[ERROR] and stop_if_exception:
            raise BenchmarkError(f"{script_name}, run {index}, with {configs[index]}: {row[ERROR]}")
    return rows


def make_dataframe_from_benchmark_data(
    data: Sequence[Row], detailed: bool = True, string_limit: int = 2000
) -> Any:
    """Needs pandas. Unless `detailed`, text of several lines or over 300 characters is left out."""
    import pandas

    def cells(row: Row) -> Row:
        return {
            name: value[:string_limit] if isinstance(value, str) else value
            for name, value in row.items()
            if detailed or not isinstance(value, str) or ("\n" not in value and len(value) <= _LONG)
        }

    return pandas.DataFrame(list(map(cells, data)))
