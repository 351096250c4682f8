import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import MACHINE, make_case, make_evidence
from torchgate.errors import GateError, InvalidFileError
from torchgate.judge import judge_case
from torchgate.store.baseline import Baseline, read_baseline

CLEAN = """\
id,machine,name,accuracy,speedup,dynamo_peak_mem,graph_breaks
NA/cpu/eager,Café CPU,NA,pass,1.25,0.00001234,0
007/cpu/eager,Café CPU,007,pass,0.875,12.5,3
"""


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "baseline.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_baseline(path)

    return read


def result(name="ranker", **measured):
    return judge_case(make_evidence(case=make_case(name), **measured))


def test_rows_are_sorted_and_rounded_in_pytorchs_columns_and_units():
    text = Baseline.empty().render(
        [result("b", speedups=[1.234567] * 4, memory=12345), result("a")]
    )
    first, second = csv.DictReader(io.StringIO(text))
    assert first["name"] == "a"
    assert second == {
        "id": "b/cpu/inductor/inference/default",
        "machine": MACHINE,
        "dev": "cpu",
        "name": "b",
        "batch_size": "8",
        "accuracy": "pass",
        "speedup": "1.235",
        "speedup_low": "1.235",
        "speedup_high": "1.235",
        "abs_latency": "10",
        "compilation_latency": "4.2",
        "compression_ratio": "1620",
        "eager_peak_mem": "0.02",
        "dynamo_peak_mem": "0.00001234",
        "graph_breaks": "0",
        "recompiles": "",
        "fallbacks": "",
        "captured_operators": "",
        "flops": "",
        "duration": "0",
        "torch": "2.13.0",
        "accepted_slowdown": "",
        "accepted_mark": "",
    }


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("cp1252"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n\n,,,\n"),
        "Our models,,\n" + CLEAN.replace("\n007", "\n# it's 5\" slow\n007"),
        CLEAN + CLEAN,
        CLEAN.replace("id,", "ID,").replace("graph_breaks", "Graph Breaks").replace("pass", "PASS"),
        CLEAN.replace("0.00001234", "1.234E-05").replace("1.25", "1.25x").replace(",3", ",3.0"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, saved):
    clean = read(CLEAN).rows
    assert [rows[0].name for rows in clean.values()] == ["NA", "007"]
    assert read(saved).rows == clean


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("1.25", "nan", 2, "`speedup` is `nan`"),
        ("1.25", "0", 2, "a number above 0"),
        ("1.25", '"1,250"', 2, "`speedup` is `1,250`"),
        ("12.5", "-1", 3, "`dynamo_peak_mem` is `-1`"),
        (",3", ",2.5", 3, "a whole number"),
        (",3", ",3,4", 3, "8 cells under 7 columns"),
        (",12.5,3", "", 3, "5 cells under 7 columns"),
        ("NA,pass", "NA,fine", 2, "not a status"),
        ("007/cpu", "NA/cpu", 3, "line 2 has other values"),
        ("007/cpu/eager", "", 3, "no `id`"),
        ("007/cpu", '"007/cpu', 3, "never closed"),
        ("007/cpu", "<<<<<<< HEAD\n007/cpu", 3, "merge conflict"),
        ("graph_breaks", "speedup", 1, "twice"),
        (CLEAN, "", 1, "no header"),
    ],
)
def test_a_bad_file_is_refused_with_line_and_cause(read, old, new, line, cause):
    with pytest.raises(InvalidFileError) as caught:
        read(CLEAN.replace(old, new))
    [fault] = caught.value.faults
    assert fault.line == line
    assert cause in fault.cause


def test_unknown_columns_comments_and_other_rows_survive(read):
    old = f"""\
# Owned by the platform team
Owner,id,machine,speedup
# slow on purpose
"a, b",{make_case().id},{MACHINE},9
c,{make_case().id},Z,1.50000
d,gone,Z,1
"""
    lines = read(old).render([result()], without={"gone"}).splitlines()
    assert lines[0] == "# Owned by the platform team"
    assert lines[1].startswith("Owner,id,machine,speedup,dev,")
    assert lines[2] == "# slow on purpose"
    assert lines[3].startswith(f'"a, b",{make_case().id},{MACHINE},1.5,cpu,')
    assert [line.rstrip(",") for line in lines[4:]] == [f"c,{make_case().id},Z,1.50000"]


@given(st.text("=+-@#'\",; a1é", min_size=1).filter(lambda name: name == name.strip()))
def test_names_read_back_unchanged_and_never_run_as_formulas(tmp_path_factory, name):
    path = tmp_path_factory.getbasetemp() / "names.csv"
    path.write_text(Baseline.empty().render([result(name)]))
    [[row]] = read_baseline(path).rows.values()
    assert (row.id, row.name) == (make_case(name).id, name)
    assert list(csv.reader(path.read_text().splitlines()))[1][0][0] not in "=+-@#"


@given(st.integers(0, len(CLEAN)), st.integers(0, 9), st.text(',;"\n\r#\x00e9.-', max_size=5))
def test_a_damaged_file_gives_only_our_own_errors(tmp_path_factory, start, length, damage):
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_text(CLEAN[:start] + damage + CLEAN[start + length :])
    try:
        baseline = read_baseline(path)
    except GateError as error:
        assert str(error).startswith(str(path))
    else:
        path.write_text(baseline.render([]))
        assert read_baseline(path).rows == baseline.rows


@pytest.mark.parametrize("cell", ['"4,152,000"', "4.152.000", "4\xa0152\xa0000", "4.152E+06"])
def test_a_count_may_come_back_from_a_spreadsheet_in_groups(read, cell):
    assert read(f"id,machine,flops\na,b,{cell}\n").rows["a"][0].metrics.flops == 4152000
