"""The `check-` commands, on files in the forms that PyTorch's benchmarks and people leave."""

import io

import pandas
import pytest

from support import make_evidence
from torchgate.judge import judge_case
from torchgate.store.baseline import Baseline

PERF = """\
dev,name,batch_size,speedup,abs_latency,compilation_latency,compression_ratio,eager_peak_mem,dynamo_peak_mem
cpu,encoder,8,1.25,12.3,8.1,1.25,2.0,1.6
cpu,decoder,8,0.95,40.0,,,,
cpu,ranker,8,0.9,,,,,
"""
PYTORCHS_OUTPUT = """\
Checking perf.csv (speedup threshold >= 1.00x)

encoder                            speedup=1.250x, latency=12.3 ms/iter, compile=8.100s, \
mem_ratio=0.80x (eager=2.0 GB, dynamo=1.6 GB)
decoder                            speedup=0.950x, latency=40.0 ms/iter
ranker                             speedup=0.900x

Error 2 model(s) performance regressed
    decoder ranker

  - ranker: 0.900x (< 1.00x; -10.0% from target)
  - decoder: 0.950x (< 1.00x; -5.0% from target)
"""


@pytest.fixture
def check(project):
    def check(command, perf=PERF, expected=None, **variables):
        for name, data in {"perf.csv": perf, "expected.csv": expected}.items():
            if data is not None:
                (project.folder / name).write_bytes(data.encode() if type(data) is str else data)
        return project.torchgate(*f"check-{command}".split(), **variables)

    return check


@pytest.mark.parametrize(
    "saved",
    [
        PERF,
        PERF.replace("\n", "\r\n").encode("utf-8-sig"),
        PERF.replace(",", "\t").encode("utf-16"),
        ("Nightly r\xe9sults\n\n" + PERF.replace(",", ";").replace(".", ",")).encode("cp1252"),
        "# " + PERF.replace("\n", "\n\n# a comment\n").replace(",", " , ").replace("0.9 ", "0.9x"),
        PERF.replace("speedup", "SpeedUp").replace(",8,", ',"[8, 16]",'),
        PERF.replace("cpu,ranker,8,0.9,,,,,", "\ufeffspeedup,name,notes\n0.9,ranker,slow"),
    ],
)
def test_check_perf_prints_pytorchs_lines_byte_for_byte_however_the_file_was_saved(check, saved):
    outcome = check("perf -f perf.csv -t 1.0", saved)
    lines, _, note = outcome.output.partition("`perf.csv` is not UTF-8")  # on standard error
    assert (outcome.exit_code, lines) == (1, PYTORCHS_OUTPUT)
    assert bool(note) == (isinstance(saved, bytes) and "\ufffd" in saved.decode(errors="replace"))


def test_a_speedup_at_its_target_passes_and_neither_torch_nor_pandas_is_imported(check):
    outcome = check("perf --file perf.csv --threshold 1.5 -s 0.6", PYTHONPROFILEIMPORTTIME="1")
    assert outcome.exit_code == 0
    assert "x\n\nAll 3 model(s) passed threshold check (>= 0.90x)\n" in outcome.output
    imported = {line.rpartition("|")[2].strip() for line in outcome.output.splitlines()}
    assert "click" in imported and not {"torch", "pandas", "numpy"} & imported


@pytest.mark.parametrize("cells", [",4,,1", ",4,NaN", ",0,0.0000", ",4,inf", ",4,ERROR", ""])
def test_a_row_without_a_speedup_fails(check, cells):
    outcome = check("perf -f perf.csv -t 0.5", f"{PERF}cpu,NA{cells}\n")
    assert outcome.exit_code == 1
    assert "Error 1 model(s)" in outcome.output and "  - NA: did not run (" in outcome.output


@pytest.mark.parametrize(
    ("perf", "exit_code", "line"),
    [
        (None, 1, "Error: File perf.csv not found\n"),
        ("", 1, "Error: File perf.csv has no rows\n"),
        ("name,speedup\n", 1, "Error: File perf.csv has no rows\n"),
        (
            "name,fast\na,1\n",
            2,
            "perf.csv:1: no header names the column `speedup`. This line has `n",
        ),
        ('name,speedup\na,"1,250"\n', 2, "perf.csv:2: `speedup` is `1,250`, which is ambiguous"),
        ("name,speedup\na,1,25\n", 2, "perf.csv:2: 3 cells under 2 columns"),
        ("a,0.5\nname,speedup\nb,2\n", 2, "perf.csv:1: a row above the header"),
        ("name,speedup\n,1.5\n", 2, "perf.csv:2: the row has no `name`"),
    ],
)
def test_a_file_that_shows_nothing_is_no_pass(check, perf, exit_code, line):
    outcome = check("perf -f perf.csv -t 1", perf)
    assert outcome.exit_code == exit_code and outcome.output.startswith(line)


def test_rows_that_disagree_all_count_and_cannot_be_targets(check):
    repeated = "name,speedup\n007,1.1\n007,0.9\n"
    outcome = check("perf -f perf.csv -t 1", repeated)
    assert outcome.exit_code == 1 and "fails on line 3 and passes on line 2" in outcome.output
    outcome = check("perf -f perf.csv --baseline perf.csv", repeated)
    assert outcome.exit_code == 2 and "line 2 has another `speedup` for `007`" in outcome.output


def test_targets_by_model_over_several_files_with_a_summary(check, project):
    project.write("more.csv", "name,batch_size,speedup\nwide,1,1.0\nwide,64,1.5\n")
    expected = "name,batch_size,speedup\nencoder,,1.5\nranker,,0.9\ngone,,1\nwide,1,1\nwide,64,2\n"
    command = "perf -f perf.csv -f more.csv --baseline expected.csv -s 0.9 --out torchgate-out"
    outcome = check(command, expected=expected, GITHUB_STEP_SUMMARY="step.md")
    assert [line for line in outcome.output.splitlines() if line.startswith("  - ")] == [
        "  - decoder: has no expected speedup in expected.csv",
        "  - gone: vanished: only expected.csv:4 has it",
        "  - wide: 1.500x (< 1.80x; -16.7% from target)",
        "  - encoder: 1.250x (< 1.35x; -7.4% from target)",
    ]
    assert (outcome.exit_code, outcome.case("ranker")["verdict"]) == (1, "pass")
    assert "4 models regressed" in project.read("step.md")
    assert "torchgate check-perf -f perf.csv -f more.csv --expected" in project.read("step.md")


def test_the_newer_flags(check):
    latency = check("perf -f perf.csv -t 19 -s 0.95 --metric abs_latency").output
    assert "decoder: 40.0 ms/iter (> 20.0 ms/iter; +100.0% from target)" in latency
    assert "ranker: did not run (abs_latency is empty" in latency and "- encoder" not in latency
    improved = check("perf -f perf.csv -t 1 -s 0.9 --fail-on-improvement")
    assert improved.exit_code == 1 and "1 model(s) performance improved" in improved.output


EXPECTED = "name,accuracy,graph_breaks,compression_ratio\na,pass,2,1.0\nb,fail_to_run,0,2.0\n"


@pytest.mark.parametrize(
    ("subject", "old", "new", "line"),
    [
        ("accuracy", "a,pass", "a,PASS", None),
        ("accuracy", "a,pass", "a,fail_accuracy", "a: fail_accuracy, but expected.csv:2 expects"),
        ("accuracy", "fail_to_run", "pass", "b: improved to pass"),
        ("accuracy", "b,", "c,", "c: has no expected accuracy"),
        ("accuracy", "b,", "c,", "b: vanished"),
        ("graph-breaks", ",2,", ",2.0,", None),
        ("graph-breaks", ",2,", ",3,", "a: 3 graph breaks (> 2; +1 from target)"),
        ("graph-breaks", ",2,", ",1,", "a: 1 graph break (< 2; -1 from target)"),
        ("graph-breaks", ",2,", ",,", "a: did not run"),
        ("memory", "2.0", "1.9", None),
        ("memory", "2.0", "1.8", "b: 1.800x (< 1.90x; -5.3% from target)"),
    ],
)
def test_the_siblings(check, subject, old, new, line):
    command = f"{subject} --actual perf.csv --expected expected.csv"
    outcome = check(command, EXPECTED.replace(old, new), EXPECTED)
    assert outcome.exit_code == bool(line)
    assert (line or "All 2 model(s) passed") in outcome.output


def test_statuses_in_a_column_of_the_users_choice(check):
    table = "name,float32,Amp BF16\nNone,pass_due_to_skip,fail_in_pass\n"
    assert (
        "`accuracy`. This line has `name`, `float32`" in check("status -f perf.csv", table).output
    )
    assert check("status -f perf.csv --column float32", table).exit_code == 0
    assert (
        "  - None: fail_in_pass (line 2)"
        in check("status -f perf.csv --column amp-bf16", table).output
    )


def test_pandas_reads_our_baseline_in_pytorchs_columns_and_units():
    [row] = pandas.read_csv(
        io.StringIO(Baseline.empty().render([judge_case(make_evidence())]))
    ).to_dict("records")
    wanted = {"dev": "cpu", "name": "ranker", "batch_size": 8, "speedup": 1.5, "accuracy": "pass"}
    wanted |= {"abs_latency": 10, "compilation_latency": 4.2, "compression_ratio": 2}
    wanted |= {"eager_peak_mem": 0.02, "dynamo_peak_mem": 0.01, "graph_breaks": 0}
    assert wanted.items() <= row.items()


def test_one_shards_file_can_be_checked_and_flaky_models_exempted(project):
    project.write("expected.csv", "name,accuracy\na,pass\nb,pass\nyolo,pass\n")
    project.write("shard.csv", "name,accuracy\na,pass\nyolo,fail_accuracy\n")

    def check(*flags):
        return project.torchgate(
            "check-accuracy", "--actual=shard.csv", "--expected=expected.csv", *flags
        )

    assert check("--partial").exit_code == check("--flaky=yo*").exit_code == 1
    both = check("--partial", "--flaky=yo*", "--out=torchgate-out")
    assert both.exit_code == 0 and "1 flaky model(s) failed" in both.output
    assert both.case("yolo")["verdict"] == "known"


@pytest.mark.parametrize("scale", ["2", "0.5"])
def test_a_scale_loosens_a_latency_either_way_as_in_pytorchs_script(project, scale):
    project.write("perf.csv", "name,abs_latency\na,19\nb,21\n")
    outcome = project.torchgate(
        "check-perf", "-fperf.csv", "--metric=abs_latency", "-t10", "-s", scale
    )
    assert "1 model(s) performance regressed\n    b" in outcome.output
