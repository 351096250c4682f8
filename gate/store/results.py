"""`results.json` in and out, and the job summary's file."""

import json
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from .. import limits
from ..errors import NotAcceptableError
from ..records import RESULTS_FORMAT, Effect, Kind, Run, Verdict, codec
from ..report.markdown import SUMMARY_BYTES
from ..system.files import access, read_bytes

JSON, CSV, SUMMARY = "results.json", "results.csv", "summary.md"


def render_results(run: Run) -> str:
    """With a line for each case, which is quick to write, and easy to search."""
    head = codec.dumps(replace(run, cases=()), indent=2)
    cases = ",\n    ".join(map(codec.dumps, run.results))
    return head.replace('\n  "cases": []', f'\n  "cases": [\n    {cases}\n  ]', 1) + "\n"


def append_step_summary(render: Callable[[int], str]) -> None:
    """`render` is given the bytes that are left under GitHub's limit."""
    if name := os.environ.get("GITHUB_STEP_SUMMARY"):
        path = Path(name)
        with access(path, "write"), path.open("ab") as file:
            # A blank line first, or an earlier paragraph would swallow the heading.
            file.write(b"\n" if file.tell() else b"")
            file.write(render(SUMMARY_BYTES - file.tell()).encode())


def read_results(out: Path) -> Run:
    """From a run's folder, or from the file itself."""
    path = out if out.is_file() else out / JSON
    if not path.exists():
        raise NotAcceptableError(
            f"{path}: there is no finished run. Use `torchgate run` first, with the same --out."
        )
    try:
        data = json.loads(read_bytes(path, limits.RESULTS_BYTES))
        if isinstance(data, dict) and data.get("format", 0) > RESULTS_FORMAT:
            raise NotAcceptableError(f"{path}: a newer torchgate wrote this. Upgrade torchgate.")
        return _with_own_findings(codec.decode(Run, data))
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise NotAcceptableError(f"{path}: it is damaged: {error}. Run the gate again.") from error


def _with_own_findings(run: Run) -> Run:
    """Format 1 lists the run's own findings among the cases."""
    own = [result for result in run.cases if result.id == Kind.GEOMEAN_SPEEDUP]
    findings = (
        replace(finding, effect=Effect.MISSING) if result.verdict is Verdict.ERROR else finding
        for result in own
        for finding in result.findings
    )
    return replace(run, cases=tuple(r for r in run.cases if r not in own), findings=tuple(findings))
