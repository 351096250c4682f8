"""`run_spec` runs a whole spec from Python, as `torchgate run` does from a shell."""

import json
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ..commands.run import run_gate
from ..records import DEFAULT_OUT, DEFAULT_SPEC, CaseResult, Invocation, Run, Verdict, codec
from ..report.console import Console
from ..report.markdown import render_summary

if TYPE_CHECKING:
    import pandas


class RunResult:
    """This is the outcome of `run_spec`. It is true where the command's exit code would be 0."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.verdict: str = run.verdict.value

    def __bool__(self) -> bool:
        return self.verdict in (Verdict.PASS, Verdict.INCONCLUSIVE)

    def __repr__(self) -> str:
        return f"<RunResult: {self.verdict}>"

    @property
    def summary(self) -> str:
        """Returns the run's summary, in markdown."""
        return render_summary(self._run)

    def to_dataframe(self) -> "pandas.DataFrame":
        """Returns a row for each case, with its verdict, its findings and its metrics."""
        import pandas  # slow to import

        return pandas.DataFrame(map(_row, self._run.cases))


def run_spec(
    spec: str | os.PathLike[str] = DEFAULT_SPEC,
    *,
    base: str | None = None,
    only: str | Iterable[str] = (),
    out: str | os.PathLike[str] = DEFAULT_OUT,
) -> RunResult:
    """Runs a spec as `torchgate run` does. Where that would exit with 2, it raises `GateError`."""
    if base == "":  # an unset variable must not switch the comparison off
        raise ValueError("`base` is empty. Name a commit, or pass None")
    patterns = (only,) if isinstance(only, str) else tuple(only)
    run = run_gate(Invocation(os.fspath(spec), os.fspath(out), patterns, base=base), Console())
    if run.was_interrupted:
        raise KeyboardInterrupt
    return RunResult(run)


def _row(result: CaseResult) -> dict[str, object]:
    metrics = json.loads(codec.dumps(result.metrics))  # as plain values, as in results.json
    scores = {f"metric_{name}": value for name, value in metrics.pop("scores").items()}
    row: dict[str, object] = {
        "id": result.id,
        "name": result.name,
        "dev": result.dev,
        "backend": result.backend,
    }
    for name in ("status", "verdict", "results", "duel"):
        member = getattr(result, name)  # of an enum
        row[name] = None if member is None else member.value
    row["findings"] = "\n".join(finding.message for finding in result.findings)
    return {**row, **metrics, **scores}
