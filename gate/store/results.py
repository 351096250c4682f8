"""Writes and reads `results.json`, and appends to the file of GitHub's job summary."""

import json
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import limits
from ..errors import NotAcceptableError
from ..records import RESULTS_FORMAT, Run, codec
from ..report.markdown import SUMMARY_BYTES
from ..system.files import access, read_bytes
from . import migrations

JSON = "results.json"
CSV = "results.csv"
SUMMARY = "summary.md"


def render_results(run: Run) -> str:
    """Returns the JSON with one line for each case, which is quick to write and easy to search."""
    fields = codec.encode(replace(run, cases=()))
    fields["gaps"] = [str(gap) for gap in run.gaps]  # users' programs read these as sentences
    cases = ",\n    ".join(map(codec.dumps, run.cases))
    text = json.dumps(fields, indent=2)
    return text.replace('\n  "cases": []', f'\n  "cases": [\n    {cases}\n  ]', 1) + "\n"


def read_results(out: Path) -> Run:
    """Reads a run from its folder, or from the file itself."""
    path = out if out.is_file() else out / JSON
    if not path.exists():
        raise NotAcceptableError(
            f"{path}: there is no finished run. Use `torchgate run` first, with the same --out."
        )
    try:
        return _decode(json.loads(read_bytes(path, limits.RESULTS_BYTES)), path)
    except (*migrations.DAMAGE, RecursionError) as error:
        raise NotAcceptableError(f"{path}: it is damaged: {error}. Run the gate again.") from error


def append_step_summary(render: Callable[[int], str]) -> None:
    """Appends what `render` gives for the number of bytes that are left under GitHub's limit."""
    name = os.environ.get("GITHUB_STEP_SUMMARY")
    if not name:
        return
    path = Path(name)
    with access(path, "write"), path.open("ab") as file:
        if file.tell():  # or an earlier paragraph would swallow the heading
            file.write(b"\n")
        file.write(render(SUMMARY_BYTES - file.tell()).encode())


def _decode(data: Any, path: Path) -> Run:
    if data["format"] > RESULTS_FORMAT:
        raise NotAcceptableError(f"{path}: a newer torchgate wrote this. Upgrade torchgate.")
    if data["format"] == 1:
        migrations.upgrade_run(data)
    data["gaps"] = [{"cause": sentence} for sentence in data["gaps"]]
    return codec.decode(Run, data)
