"""Whatever a file holds, its parser gives a result or one of our own errors, and soon."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import make_duel, make_evidence, make_row, make_run
from torchgate import limits
from torchgate.compat.checks import check_tables
from torchgate.compat.checks.records import COLUMN_OF, Subject, TableCheck
from torchgate.errors import GateError
from torchgate.judge import judge_case
from torchgate.records import Invocation
from torchgate.spec import load_spec
from torchgate.store.baseline import read_baseline
from torchgate.store.reports import REPORTS
from torchgate.store.results import read_results, render_results

SPEC = """\
devices: {cpu: {backends: {a: {use: inductor, options: {k: 1}}, onnxruntime: {opset: 18}}}, xla: {}}
models:
  m: &m {factory: "a:b", params: {n: [1, 2]}, mode: [inference, training], tags: t}
  n: {<<: *m, dynamic: {d: {min: 1, max: 4, axes: {x: 0}}}, outputs: {o: {top_k: 1}}}
scripts:
  s: {script: a.b, devices: cpu, metrics: {x: {better: lower, target: 1, change: 5%}}}
"""
TABLE = """\
id,machine,name,accuracy,speedup,graph_breaks,compression_ratio,metric_x,duration
a/b,m,a,pass,1.5,2,1.1,-1,3
"b,c",m,b,OOM,0.5,0,2,0,4
"""
RESULTS = render_results(
    make_run(judge_case(make_evidence([make_row()], graph_breaks=1, duel=make_duel([1.5] * 4))))
)
PIECES = [*"\n,;:[]{}\"'#&*!|>-.0 \t\r\0\ufeff", "null", "1e999", "nan", "9" * 400, "<<", "-1"]


@st.composite
def damaged(draw, text):
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(text)))
        piece = draw(st.sampled_from(PIECES) | st.text(max_size=3))
        text = text[:start] + piece + text[start + draw(st.integers(0, 12)) :]
    return text.encode(draw(st.sampled_from(["utf-8", "utf-16"])), errors="replace")


def read_spec(path):
    return load_spec(path).digest


def read_table(path):
    for subject in Subject:
        with suppress(GateError):
            checked = check_tables(TableCheck(subject, (str(path),), COLUMN_OF[subject], str(path)))
            render_all(checked.as_run(Invocation("", "")))
    read_baseline(path).render([])


def read_run(path):
    render_all(read_results(path.parent))


def render_all(run):
    return [render(run) for _, render in REPORTS.values()]


READERS = [(read_spec, SPEC), (read_table, TABLE), (read_run, RESULTS)]


@pytest.mark.parametrize(("read", "text"), READERS, ids=["spec", "table", "results"])
@settings(max_examples=150)
@given(data=st.data())
def test_a_damaged_file_gives_only_our_errors(shared_project, read, text, data):
    path = shared_project.folder / "results.json"
    path.write_bytes(data.draw(damaged(text)))
    try:
        read(path)
    except GateError as error:
        assert str(path) in str(error)


def with_metric(project, name, value):
    run = json.loads(RESULTS)
    run["cases"][0]["metrics"][name] = value
    return project.write("results.json", json.dumps(run))


@pytest.mark.parametrize("value", [None, -1])
def test_results_with_any_one_metric_empty_or_negative_keep_their_finding(project, value):
    for name in json.loads(RESULTS)["cases"][0]["metrics"].keys() - {"scores"}:
        run = read_results(with_metric(project, name, value))
        assert run.cases[0].metrics.get(name) == value
        reports = dict(zip(REPORTS, render_all(run), strict=True))
        assert all("1 graph break (" in reports[kind] for kind in ("markdown", "html", "junit"))


@pytest.mark.parametrize("value", [10**400, "fast", [1]], ids=["huge", "text", "list"])
def test_results_with_a_metric_that_is_no_number_are_refused(project, value):
    with pytest.raises(GateError, match=r"damaged: Run\.cases\[0\]\.metrics\.speedup can't be"):
        read_results(with_metric(project, "speedup", value))


@pytest.mark.parametrize(("read", "text"), READERS, ids=["spec", "table", "results"])
def test_a_file_past_its_size_is_refused_unread(project, read, text):
    read(path := project.write("results.json", text))
    with path.open("ab") as file:
        file.truncate(limits.RESULTS_BYTES + 1)
    with pytest.raises(GateError, match="over the limit"):
        read(path)


def test_a_matrix_past_its_size_is_refused_unmultiplied(project):
    model = {"factory": "a:b", "params": {f"p{n}": list(range(10)) for n in range(30)}}
    with pytest.raises(GateError, match="past the limit of 20,000"):
        load_spec(project.write("spec.yaml", json.dumps({"models": {"m": model}})))
