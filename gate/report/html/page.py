"""Writes `report.html`: one file, which asks the network for nothing.

The page gets its data as JSON and sets only text, so that no name can become markup.
"""

import base64
import hashlib
import math
from collections.abc import Sequence
from importlib import resources

from markupsafe import Markup

from ...records import CaseResult, Run, Timing, codec
from ...units import relative_size
from .. import changes, coverage, figures, groups, shell, wording
from ..grid import Grid, cell_text
from ..templates import render

_SCRIPTS = ("dom.js", "charts.js", "curves.js", "page.js")  # each uses those before it
_MAX_TIMES = 120  # for each side. A choice: enough for a histogram, and the file stays small


def render_html(run: Run) -> str:
    script = "".join(map(_asset, _SCRIPTS))
    # The page's content security policy lets only the script with this hash run.
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    data = codec.dumps(_page(run)).replace("<", "\\u003c")  # so that no `</script>` ends it
    return render(
        "page.html",
        style=Markup(_asset("page.css")),
        script=Markup(script),
        script_hash=script_hash,
        data=Markup(data),
    )


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _page(run: Run) -> dict[str, object]:
    """Returns the JSON that `page.js` knows as `run`. The grid holds indexes into `cases`."""
    results = run.cases
    grid = Grid.of(results)
    places = dict.fromkeys(result.measurement.environment for result in run.cases)
    steps = shell.steps_by_case(run)
    numbers = {id(result): number for number, result in enumerate(results)}
    return {
        "verdict": run.verdict,
        "headline": wording.headline(run),
        "tally": ". ".join(filter(None, (changes.established(run), wording.tally(run)))),
        "notes": [
            *wording.problems_of_run(run),
            *(f"Loosened: {line}" for line in wording.loosened(run)),
            *run.notes,
            *coverage.unchecked(run),
        ],
        "footer": [
            *map(figures.environment, filter(None, places)),
            *([f"Base {figures.short_commit(run.base_commit)}."] if run.base_commit else []),
            f"torchgate {run.torchgate}.",
        ],
        "causes": [_cause(group, numbers) for group in groups.problems(run)],
        "columns": grid.columns,
        "grid": [
            [title, [numbers.get(id(row.get(column))) for column in grid.columns]]
            for title, row in grid.rows.items()
        ],
        "cases": [_case(result, steps.get(result.id, [])) for result in results],
    }


def _cause(group: groups.Group, numbers: dict[int, int]) -> dict[str, object]:
    return {
        "title": group.title,
        "findings": [[finding.effect, finding.message] for finding in group.findings],
        "cases": [numbers[id(result)] for result in group.cases],
    }


def _case(result: CaseResult, steps: list[str]) -> dict[str, object]:
    measurement, metrics = result.measurement, result.metrics
    script = measurement.script
    pairs = measurement.duel.pairs if measurement.duel else ()
    change = measurement.duel.results if measurement.duel else None
    depth = change.depth if change else ()
    names = ("base", "this change") if pairs else ("eager", result.backend)
    return {
        "id": result.id,
        "verdict": result.verdict,
        "status": result.status,
        "cell": cell_text(result),
        "standing": result.standing,
        "results": result.results,
        "speedup": None if result.is_own_reference else metrics.speedup,
        "abs_latency": metrics.abs_latency,
        "dynamo_peak_mem": metrics.dynamo_peak_mem,
        "breaks": metrics.graph_breaks,
        "compile": metrics.compilation_latency,
        "scores": metrics.scores | {k: v for k, v in metrics.more.items() if v is not None},
        "findings": [[f.effect, f.message, f.detail, f.remedy] for f in result.findings],
        "steps": steps,
        "ungated": [*result.ungated, *measurement.notes],
        "log": measurement.log_tail,
        "times": list(zip(names, _sides(pairs or measurement.timings), strict=True)),
        "errors": () if result.is_own_reference else measurement.errors,
        "depth": [[layer.path, layer.error, relative_size(layer.error)] for layer in depth],
        "history": result.history,
        "curves": script.curves if script else (),
        "first_other_step": script.divergences[0].step if script and script.divergences else None,
    }


def _sides(timings: Sequence[Timing]) -> list[list[float]]:
    """Returns a sample of the reference's times, and one of the candidate's."""
    reference = [time for timing in timings for time in timing.reference]
    candidate = [time for timing in timings for time in timing.candidate]
    return [_quantiles_ms(reference), _quantiles_ms(candidate)]


def _quantiles_ms(seconds: list[float]) -> list[float]:
    """Returns evenly spaced quantiles of the times, in milliseconds to four digits."""
    times = sorted(time for time in seconds if time > 0)
    step = max(1, math.ceil(len(times) / _MAX_TIMES))
    return [float(f"{time * 1e3:.4g}") for time in times[step // 2 :: step]]
