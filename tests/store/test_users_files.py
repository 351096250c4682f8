"""No command removes or overwrites a file that it reads or didn't write."""

import signal

import pytest

from support import wait_until

PERF = "name,speedup\nm,1.2\n"


@pytest.fixture
def work(project):
    project.write("s.py", "print(':score,1;')")
    spec = "{scripts: {s: {script: s.py, metrics: {score: {better: higher}}}}}"
    project.write("torchgate.yaml", spec)
    return project


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("results.csv", "check-perf -f results.csv -t 1 --out ."),
        ("results.csv", "run --out ."),
        ("summary.md", "run --out ."),
        ("results.json", "merge elsewhere --out ."),
        ("sweep.csv", "sweep s.py --out ."),
    ],
)
def test_a_users_file_in_the_way_is_refused_and_kept(work, name, words):
    work.write(name, PERF)
    outcome = work.torchgate(*words.split())
    assert outcome.exit_code == 2 and "Give another --out" in outcome.output
    assert work.read(name) == PERF


def test_our_own_reports_are_replaced_in_any_folder(work):
    for words in ("run", "sweep s.py", "check-perf -t 1 -f perf.csv") * 2:
        work.write("perf.csv", PERF)
        assert work.torchgate(*words.split(), "--out", ".").exit_code == 0


def test_a_report_that_is_also_an_input_is_kept(work):
    work.torchgate("run")
    results = work.read("torchgate-out/results.json")
    assert work.torchgate("report", "-o", "torchgate-out/results.json").exit_code == 2
    assert work.read("torchgate-out/results.json") == results
    table = work.read("torchgate-out/results.csv")
    outcome = work.torchgate("run", "--baseline", "torchgate-out/results.csv")
    assert (outcome.exit_code, outcome.results) == (2, None)
    work.write("torchgate.yaml", "baseline: torchgate-out/results.csv\nmodels: [")
    assert work.torchgate("run").exit_code == 2 and work.read("torchgate-out/results.csv") == table


def test_the_next_run_removes_what_a_killed_one_left_and_nothing_else(work):
    temporary = work.write("tmp/torchgate-someones/file", "").parent.parent
    work.write("s.py", "import pathlib, time\npathlib.Path('started').touch()\ntime.sleep(600)")
    process = work.start("run", TMPDIR=str(temporary))
    wait_until((work.folder / "started").exists)
    work.write("s.py", "print(':score,1;')")
    work.torchgate("run", "--out=other", TMPDIR=str(temporary))
    assert len(list(temporary.iterdir())) == 2
    process.send_signal(signal.SIGKILL)
    work.finish(process)
    work.torchgate("run", TMPDIR=str(temporary))
    assert [path.name for path in temporary.iterdir()] == ["torchgate-someones"]


def test_a_file_that_is_not_utf_8_is_read_with_a_note(work):
    spec = work.folder / "torchgate.yaml"
    spec.write_bytes("# é".encode() + b"\xa0\n" + spec.read_bytes())
    assert "not UTF-8, so it was read as Windows-1252" in work.torchgate("run").output
