"""`torchgate report` renders a stored run in another format."""

from pathlib import Path

import click

from ..errors import ExitCode, FileAccessError, NoEvidenceError
from ..records import DEFAULT_OUT
from ..report.markdown import render_comment
from ..store.reports import REPORTS
from ..store.results import JSON, read_results
from ..system.files import write_text

_FORMATS = {kind: render for kind, (_, render) in REPORTS.items()} | {"comment": render_comment}


@click.command()
@click.argument("results", default=DEFAULT_OUT, type=click.Path(path_type=Path))
@click.option("--format", "kind", type=click.Choice(list(_FORMATS)), default="markdown")
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), help="In place of standard output."
)
def report(results: Path, kind: str, output: Path | None) -> ExitCode:
    """Render a run again, from its folder or its results.json.

    The exit code is that of rendering it, whatever the run's verdict.
    """
    render = _FORMATS[kind]
    text = render(read_results(results))
    if text is None:
        raise NoEvidenceError(f"{results}: this run has no case for the format `{kind}`.")
    source = results / JSON if results.is_dir() else results
    if output and output.exists() and output.samefile(source):
        raise FileAccessError(f"{output}: this command reads it. Give another --output.")
    if output:
        write_text(output, text)
    else:
        click.echo(text.encode(errors="backslashreplace"), nl=False)
    return ExitCode.PASSED
