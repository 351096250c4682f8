"""The files in `--out`."""

import json
import os
from pathlib import Path

from .. import codec
from ..errors import NotAcceptableError
from ..files import access, read_text, write_text
from ..records import RESULTS_FORMAT, Run
from .markdown import render_summary

_JSON, _CSV, _SUMMARY, _TOLERANCE = "results.json", "results.csv", "summary.md", "tolerance.csv"


def clear_results(out: Path) -> None:
    """A run that dies must not leave an earlier run's green behind."""
    with access(out, "write"):
        for name in (_JSON, _CSV, _SUMMARY, _TOLERANCE):
            (out / name).unlink(missing_ok=True)


def write_results(out: Path, run: Run, results_csv: str, tolerance_csv: str) -> None:
    write_text(out / _CSV, results_csv)
    write_text(out / _TOLERANCE, tolerance_csv)
    write_text(out / _SUMMARY, render_summary(run))
    write_text(out / _JSON, codec.dumps(run, indent=2) + "\n")


def append_step_summary(run: Run) -> None:
    if name := os.environ.get("GITHUB_STEP_SUMMARY"):
        path = Path(name)
        with access(path, "write"), path.open("a", encoding="utf-8") as file:
            # A blank line first, or an earlier step's last paragraph would swallow the heading.
            file.write(("\n" if file.tell() else "") + render_summary(run))


def read_results(out: Path) -> Run:
    path = out / _JSON
    if not path.exists():
        raise NotAcceptableError(
            f"{path}: there is no finished run. Use `torchgate run` first, with the same --out."
        )
    try:
        data = json.loads(read_text(path))
        if isinstance(data, dict) and data.get("format", 0) > RESULTS_FORMAT:
            raise NotAcceptableError(f"{path}: a newer torchgate wrote this. Upgrade torchgate.")
        return codec.decode(Run, data)
    except (ValueError, TypeError, RecursionError) as error:
        raise NotAcceptableError(f"{path}: it is damaged: {error}. Run the gate again.") from error
