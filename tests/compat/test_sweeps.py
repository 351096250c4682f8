"""`torchgate sweep` and its Python API, with real scripts."""

import signal
from argparse import Namespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import torchgate
from support import is_running, wait_until
from torchgate.engine.scripts.output import MetricReader

SCRIPT = """
    import argparse, os, signal, subprocess, sys, time
    from pathlib import Path

    parser = argparse.ArgumentParser()
    parser.add_argument("--batch", type=int)
    parser.add_argument("--dtype", default="")
    parser.add_argument("--out")
    arguments = parser.parse_args()
    print(f"warming up: a, b\\n:speed,{arguments.batch * 1.5};:rows,{arguments.batch};")
    print(f":label,{arguments.dtype};:dump,{os.environ.get('ONNXRT_DUMP_PATH', '')};")
    if arguments.batch == 13:
        sys.exit("unlucky")
    if arguments.batch == 99 and not Path("hanging").exists():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
        Path("pids").write_text(f"{os.getpid()} {daemon.pid}")
        Path("hanging").touch()
        time.sleep(600)
"""


@pytest.fixture
def sweep(project):
    project.write("bench.py", SCRIPT)
    return lambda words: project.torchgate("sweep", *words.split())


def column(project, name):
    return [row[name] for row in project.rows("torchgate-out/sweep.csv")]


def has_strays(project):
    return any(is_running(int(pid)) for pid in project.read("pids").split())


def test_the_product_runs_with_the_last_key_fastest(sweep, project):
    outcome = sweep("bench --dump --missing memory=0 --batch 1,8 --dtype=a,=$(id) -- --out x")
    assert outcome.exit_code == 0 and "[4/4]" in outcome.output
    assert column(project, "speed") == ["1.5", "1.5", "12.0", "12.0"]
    assert column(project, "label") == ["a", "'=$(id)"] * 2
    assert set(column(project, "memory")) == {"0"} and all(column(project, "processor_name"))
    assert column(project, "dump")[3] == "torchgate-out/dump/bench-3_"
    assert "warming up" in project.read("torchgate-out/sweep-logs/bench-3.stdout")


def test_a_failure_stops_it_unless_it_keeps_going(sweep, project):
    assert sweep("bench.py --batch 1,13,2").exit_code == 1
    assert column(project, "ERROR") == ["", "it exited with code 1: unlucky"]
    assert sweep("bench.py --batch 1,13,2 --keep-going").exit_code == 1
    assert column(project, "rows") == ["1", "13", "2"]


def test_the_time_limit_ends_the_whole_tree(sweep, project):
    outcome = sweep("bench.py --batch 99 --timeout 5")
    assert outcome.exit_code == 1 and "time limit of 5 s" in outcome.output
    assert not has_strays(project)


def test_a_sweep_killed_half_way_loses_nothing_and_restarts(sweep, project):
    process = project.start("sweep", "bench.py", "--batch", "1,2,99,4")
    wait_until((project.folder / "hanging").exists)
    process.send_signal(signal.SIGKILL)
    project.finish(process)
    wait_until(lambda: not has_strays(project))
    assert column(project, "rows") == ["1", "2"]
    assert "from another sweep" in sweep("bench.py --batch 5,6,7 --start 2").output
    assert sweep("bench.py --batch 1,2,99,4 --start 2").exit_code == 0
    assert column(project, "rows") == ["1", "2", "99", "4"]


@pytest.mark.parametrize(
    ("words", "exit_code", "cause"),
    [
        ("absent.py", 2, "there is no file"),
        ("absent", 1, "No module named absent"),
        ("this", 1, "it printed no metric"),
        ("bench.py 1,8", 2, "belongs to no option"),
        ("bench.py --batch 1 --start 1", 2, "the last index is 0"),
        ("bench.py " + " ".join(f"--k{n} 0,1" for n in range(60)), 2, "over the limit"),
    ],
)
def test_a_sweep_that_cannot_work_says_why(sweep, words, exit_code, cause):
    outcome = sweep(words)
    assert outcome.exit_code == exit_code and cause in outcome.output


def test_configurations():
    given = Namespace(a="1,2", b="x,y", c=5, d="gone")
    assert torchgate.multi_run(given) and not torchgate.multi_run({"a": "1", "b": 2})
    configs = torchgate.make_configs(
        given, ["d"], {"c": 6}, ["a"], lambda config: (config["a"], config["b"]) != ("2", "y")
    )
    assert [tuple(c.values()) for c in configs] == [("x", 6, "1"), ("x", 6, "2"), ("y", 6, "1")]


def test_the_python_api(sweep, project, monkeypatch):
    monkeypatch.chdir(project.folder)
    configs, sizes = torchgate.make_configs({"batch": "1,2,13"}), []
    with pytest.raises(torchgate.BenchmarkError, match="unlucky"):
        torchgate.run_benchmark("bench", configs, temp_output_data="partial.csv")
    assert len(project.rows("partial.csv")) == 3
    rows = torchgate.run_benchmark(
        "bench",
        configs,
        stop_if_exception=False,
        start=1,
        summary=lambda frame: sizes.append(len(frame)),
        missing={"rows": -1, "memory": 0},
    )
    assert [(row["speed"], row["rows"], row["memory"]) for row in rows] == [
        (3, 2, 0),
        (19.5, 13, 0),
    ]
    assert sizes == [1, 2] and torchgate.get_machine().items() <= rows[0].items()
    assert torchgate.make_dataframe_from_benchmark_data(rows, string_limit=4)["OUTPUT"][0] == "warm"
    assert "OUTPUT" not in torchgate.make_dataframe_from_benchmark_data(rows, detailed=False)


@given(st.lists(st.binary(max_size=30)), st.integers(1, 40))
def test_metrics_are_found_wherever_the_output_is_cut(noise, size):
    output = b"".join(noise) + b"\n:n,7;:x y, 1e-3 ;\n:t,a:b,c;\n:n,8;"
    reader = MetricReader()
    for start in range(0, len(output), size):
        reader.feed(output[start : start + size])
    assert {"n": 8, "x y": 0.001, "t": "a:b,c"}.items() <= reader.metrics.items()
