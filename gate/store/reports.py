"""Writes a run's reports into `--out`, without ever replacing a file of the user's."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from ..errors import FileAccessError
from ..records import CaseResult, Run, Status
from ..report.html import render_html
from ..report.junit import render_junit
from ..report.markdown import render_summary
from ..report.pytorch_csv import render_tolerances, render_xla
from ..system.files import access, is_ignored_folder, make_ignored_folder, write_text
from ..system.masking import masked
from .baseline import Baseline
from .results import CSV, JSON, SUMMARY, render_results


def _cases(run: Run) -> list[CaseResult]:
    present = [result for result in run.cases if result.status is not Status.REMOVED]
    return sorted(present, key=lambda result: result.id)


# By format, each with its file. `results.json` is the last, so that where it is, all are.
REPORTS: dict[str, tuple[str, Callable[[Run], str | None]]] = {
    "csv": (CSV, lambda run: Baseline.empty().render(_cases(run))),
    "tolerance": ("tolerance.csv", lambda run: render_tolerances(_cases(run))),
    "xla": ("xla.csv", lambda run: render_xla(_cases(run))),
    "junit": ("junit.xml", render_junit),
    "html": ("report.html", render_html),
    "markdown": (SUMMARY, render_summary),
    "json": (JSON, render_results),
}

# How each of those starts, so that a user's file of the same name is never taken for ours.
_START_BYTES = 1000  # enough to reach the HTML report's title
_OURS = re.compile(
    rb"id,machine,dev,name,batch_size,accuracy,speedup,speedup_low,|dev,name,batch_size,[\w,]*,id\n"
    rb'|<\?xml.*<testsuite name="torchgate"|<!doctype html>.*<title>torchgate<|## \S+ torchgate '
    rb'|\{\s*("format": \d+,\s*)?"verdict"|dev,name,batch_size,max,mean,std\n\Z',
    re.DOTALL,
)


def claim(out: Path, inputs: Iterable[str | Path | None] = ()) -> None:
    """Removes the last run's reports, so that no old green outlives a run that dies.

    Refuses the folder if a report would replace an input, or a file that we didn't write.
    """
    make_ignored_folder(out)
    read = [Path(name) for name in inputs if name and Path(name).exists()]
    clashes = []
    with access(out, "write"):
        for name, _ in reversed(REPORTS.values()):
            file = out / name
            if not file.exists():
                continue
            if any(map(file.samefile, read)):
                clashes.append(f"{file}: this command reads it")
            elif is_ignored_folder(out) or _is_report(file):
                file.unlink()
            else:
                clashes.append(f"{file}: torchgate did not write it")
    if clashes:
        remedy = "Give another --out, or move the file."
        raise FileAccessError(f"{clashes[0]}, and a report would replace it. {remedy}")


def _is_report(file: Path) -> bool:
    with file.open("rb") as stream:
        return bool(_OURS.match(stream.read(_START_BYTES)))


def publish(run: Run, out: Path) -> None:
    """Writes all the reports or none, into a folder that has been claimed."""
    run = masked(run)
    try:
        for name, render in REPORTS.values():
            if text := render(run):
                write_text(out / name, text)
    except BaseException:
        claim(out)
        raise
