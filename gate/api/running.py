"""A whole spec, from Python."""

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
    """True only if the run passed."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.verdict: str = run.verdict.value

    def __bool__(self) -> bool:
        return self.verdict == Verdict.PASS

    def __repr__(self) -> str:
        return f"<RunResult: {self.verdict}>"

    @property
    def summary(self) -> str:
        """In markdown."""
        return render_summary(self._run)

    def to_dataframe(self) -> "pandas.DataFrame":
        """A row for each case, with its verdict, its findings and its metrics."""
        import pandas  # slow to import

        return pandas.DataFrame(map(_row, self._run.cases))


def run_spec(
    spec: str | os.PathLike[str] = DEFAULT_SPEC,
    *,
    base: str | None = None,
    only: str | Iterable[str] = (),
    out: str | os.PathLike[str] = DEFAULT_OUT,
) -> RunResult:
    """As `torchgate run` does. What would end that with exit code 2 raises `GateError`."""
    if base == "":  # an unset variable must not switch the comparison off
        raise ValueError("`base` is empty. Name a commit, or pass None")
    patterns = (only,) if isinstance(only, str) else tuple(only)
    run = run_gate(Invocation(os.fspath(spec), os.fspath(out), patterns, base=base), Console())
    if run.was_interrupted:
        raise KeyboardInterrupt
    return RunResult(run)


def _row(result: CaseResult) -> dict[str, object]:
    words = {name: getattr(result, name) for name in ("status", "verdict", "results", "duel")}
    metrics = json.loads(codec.dumps(result.metrics))
    scores = {f"metric_{name}": value for name, value in metrics.pop("scores").items()}
    return {
        **{name: getattr(result, name) for name in ("id", "name", "dev", "backend")},
        **{name: word and word.value for name, word in words.items()},
        "findings": "\n".join(finding.message for finding in result.findings),
        **metrics,
        **scores,
    }
