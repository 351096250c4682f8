"""Coverage-guided fuzzing, for longer than the tests can take: `make fuzz`."""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["torchgate"]):
    import test_parsers

    from torchgate.engine.scripts.output import MetricReader
    from torchgate.errors import GateError


def read_metrics(path):
    """However the output is cut into pieces, it holds the same."""
    data, whole, pieces = path.read_bytes(), MetricReader(), MetricReader()
    whole.feed(data)
    for start in range(0, len(data), 7):
        pieces.feed(data[start : start + 7])
    assert repr(whole.metrics) == repr(pieces.metrics)


TARGETS = {
    "spec": (test_parsers.read_spec, test_parsers.SPEC),
    "table": (test_parsers.read_table, test_parsers.TABLE),
    "results": (test_parsers.read_run, test_parsers.RESULTS),
    "metrics": (read_metrics, "a line\n:latency,1.5; :name,text;\n"),
}


def main(folder, name, *flags):
    read, seed = TARGETS[name]
    (corpus := folder / "corpus").mkdir()
    (corpus / "seed").write_text(seed)

    def attempt(data):
        (path := folder / "results.json").write_bytes(data)
        with contextlib.suppress(GateError), contextlib.redirect_stdout(io.StringIO()):
            read(path)

    atheris.Setup([sys.argv[0], str(corpus), *flags], attempt)
    atheris.Fuzz()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *sys.argv[1:])
