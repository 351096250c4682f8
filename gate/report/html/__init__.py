"""`report.html`: one file, which asks the network for nothing.

The page gets its data as JSON and sets only text, so that no name can become markup.
"""

import base64
import hashlib
from collections.abc import Sequence
from importlib import resources

from markupsafe import Markup

from ...records import CaseResult, Run, Timing, codec
from .. import wording
from ..grid import Grid, cell_text
from ..templates import render

_SCRIPTS = ("dom.js", "charts.js", "page.js")
_MAX_BLOCKS = 120  # of a side's times, which is plenty for a picture


def render_html(run: Run) -> str:
    def asset(name: str) -> str:
        return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")

    script = "".join(map(asset, _SCRIPTS))
    return render(
        "page.html",
        style=Markup(asset("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=Markup(codec.dumps(_page(run)).replace("<", "\\u003c")),
    )


def _page(run: Run) -> dict[str, object]:
    results, grid = run.cases, Grid.of(run.cases)
    places = dict.fromkeys(result.measurement.environment for result in run.cases)
    numbers = {id(result): number for number, result in enumerate(results)}
    return {
        "verdict": run.verdict,
        "headline": wording.headline(run),
        "tally": ". ".join(filter(None, (wording.established(run), wording.tally(run)))),
        "notes": [
            *wording.problems_of_run(run),
            *(f"Loosened: {line}" for line in wording.loosened(run)),
            *run.notes,
        ],
        "footer": [*map(wording.environment, filter(None, places)), f"torchgate {run.torchgate}."],
        "columns": grid.columns,
        "grid": [
            [title, [numbers.get(id(row.get(column))) for column in grid.columns]]
            for title, row in grid.rows.items()
        ],
        "cases": [_case(run, result) for result in results],
    }


def _case(run: Run, result: CaseResult) -> dict[str, object]:
    measurement, metrics = result.measurement, result.metrics
    pairs = measurement.duel.pairs if measurement.duel else ()
    names = ("base", "this change") if pairs else ("eager", result.backend)
    has_steps = any(finding.blocking for finding in result.findings)
    return {
        "id": result.id,
        "verdict": result.verdict,
        "status": result.status,
        "cell": cell_text(result),
        "standing": result.standing,
        "speedup": metrics.speedup,
        "abs_latency": metrics.abs_latency,
        "dynamo_peak_mem": metrics.dynamo_peak_mem,
        "breaks": metrics.graph_breaks,
        "compile": metrics.compilation_latency,
        "scores": metrics.scores | {k: v for k, v in metrics.more.items() if v is not None},
        "findings": [[f.effect, f.message, f.detail, f.remedy] for f in result.findings],
        "steps": list(wording.next_steps(run, result)) if has_steps else [],
        "ungated": [*result.ungated, *measurement.notes],
        "log": measurement.log_tail,
        "times": list(zip(names, _sides(pairs or measurement.timings), strict=True)),
        "errors": measurement.errors,
        "history": result.history,
    }


def _sides(timings: Sequence[Timing]) -> list[list[float]]:
    """Evenly spaced quantiles of each side's blocks, in ms."""
    sides = []
    for name in ("reference", "candidate"):
        times = sorted(time for timing in timings for time in getattr(timing, name) if time > 0)
        step = -(-len(times) // _MAX_BLOCKS) or 1
        sides.append([float(f"{time * 1e3:.4g}") for time in times[step // 2 :: step]])
    return sides
