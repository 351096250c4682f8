"""What cases share, and what they must not."""

import json

import pytest

LIBRARY = """
    import importlib, os
    SETTING = os.environ.get("SETTING")
    LEAK = []
    with open(os.environ["IMPORTS"], "a") as imports:
        imports.write(".")
    for number in range(40):
        importlib.import_module(f"heavy.part{number}")
"""
MODELS = """
    import os, time, traceback
    from pathlib import Path
    import psutil, torch

    def user(n):
        if n == "sets":
            os.environ["SETTING"] = "mine"
        import heavy
        assert heavy.SETTING == os.environ.get("SETTING") and set(heavy.LEAK) <= {n}
        heavy.LEAK.append(n)
        return torch.nn.Tanh(), torch.ones(2)

    def neighbour():
        Path("draft").write_text(str(os.getpid()))
        Path("draft").replace("neighbour")
        while not Path("timed").exists():
            time.sleep(0.01)
        return torch.nn.Tanh(), torch.ones(2)

    def is_warming_up():
        return any(frame.name == "_warm_up" for frame in traceback.extract_stack())

    def timed():
        while not Path("neighbour").exists():
            time.sleep(0.01)
        pid, builder = int(Path("neighbour").read_text()), os.getpid()

        def model(x):
            is_timing = os.getpid() != builder and not is_warming_up()
            if is_timing and not Path("timed").exists():
                for _ in range(500):  # a signal takes a moment to arrive
                    if (status := psutil.Process(pid).status()) == "stopped":
                        break
                    time.sleep(0.01)
                Path("timed").write_text(status)
            time.sleep(0.001)
            return x + 1

        return model, torch.ones(2)

    def crowded():
        if not Path("tried").exists():
            Path("tried").touch()
            raise MemoryError
        return torch.nn.Tanh(), torch.ones(2)

    def fused(gain=2):
        return (lambda x: x.sin() * gain), torch.ones(2)
"""
FACTORIES = """
    import sys, torch

    def a(n):
        import heavy
        return torch.nn.Tanh(), torch.ones(2)

    b = c = d = a

    def e(n):
        import other
        assert "heavy" not in sys.modules
        return torch.nn.Tanh(), torch.ones(2)
"""


def spec(backend="eager", **models):
    devices = {"cpu": {"backends": backend}}
    entries = {name: {"factory": f"models.py:{name}"} | keys for name, keys in models.items()}
    return json.dumps({"devices": devices, "models": entries})


@pytest.fixture
def work(project):
    project.write("models.py", MODELS)
    return project


def test_libraries_are_imported_once_yet_no_state_or_variable_crosses_cases(work):
    work.write("site-packages/heavy/__init__.py", LIBRARY)
    for number in range(40):
        work.write(f"site-packages/heavy/part{number}.py", "")
    values = {"n": [1, 2, 3, 4, 5, "sets"]}
    work.write("torchgate.yaml", spec(user={"params": values, "checks": "correctness"}))
    variables = {"PYTHONPATH": "site-packages", "IMPORTS": str(work.folder / "imports")}
    run = work.torchgate("run", "--jobs=1", **variables)
    assert run.exit_code == 0, run.output
    assert len(work.read("imports")) == 3  # by the first case, its branch, and the last case


def test_factories_share_the_import_of_a_library_but_get_none_that_they_dont_need(work):
    for name in ("heavy", "other"):
        work.write(f"site-packages/{name}/__init__.py", LIBRARY.replace("heavy", name))
        for number in range(40):
            work.write(f"site-packages/{name}/part{number}.py", "")
    work.write("models.py", FACTORIES)
    twice = {"params": {"n": [1, 2]}, "checks": "correctness"}
    work.write("torchgate.yaml", spec(**dict.fromkeys("abcde", twice)))
    variables = {"PYTHONPATH": "site-packages", "IMPORTS": str(work.folder / "imports")}
    run = work.torchgate("run", "--jobs=1", **variables)
    assert run.exit_code == 0, run.output
    assert len(work.read("imports")) == 5 + 3  # each first case; for a, for b to d, and for e


def test_cases_prepare_side_by_side_but_all_else_is_frozen_during_a_timing(work):
    models = {
        "neighbour": {"checks": "correctness"},
        "timed": {},
        "crowded": {"checks": "correctness"},
    }
    work.write("torchgate.yaml", spec(**models))
    run = work.torchgate("run", "--jobs=2")
    assert (run.exit_code, work.read("timed")) == (0, "stopped"), run.output
    assert (work.folder / "tried").exists()  # out of memory beside others, it ran again alone


def test_kernels_carry_over_but_never_a_compile_time_or_a_stale_result(work):
    def run():
        outcome = work.torchgate("run", "--compile-cache=cache")
        assert outcome.exit_code == 0, outcome.output
        kernels = {path.name for path in work.folder.glob("cache/**/*.so")}
        return outcome.case("fused")["metrics"]["compilation_latency"], kernels

    work.write("torchgate.yaml", spec("inductor", fused={"checks": "correctness"}))
    cold, first = run()
    work.edit("models.py", "gain=2", "gain=3")
    warm, second = run()
    assert cold > 0 and warm is None
    assert len(first) == len(second) == 1 and first != second
