"""Plain scripts, unittest, xdist and shards, each compared with the base."""

import pytest

pytestmark = pytest.mark.cold

MODEL = """
    import time
    import torch
    from torch import nn


    def build():
        return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))


    def normalise(x):
        return (x - 0.5) / 2


    def soften(x):
        return x.softmax(-1)


    def stopwatch(): return time.time_ns()
"""
PREDICT = """
    import subprocess, sys
    from pathlib import Path

    def main():
        import torch
        import model

        assert not Path("cache.txt").exists(), "an earlier run's file"
        Path("cache.txt").write_text("mine")
        Path("labels.txt").write_text("overwritten")
        model.stopwatch()
        logits = model.build()(model.normalise(torch.rand(2, 4)))
        print(f"{logits.softmax(-1).max():.3f}")

    if sys.argv[1:]:
        main()
    else:
        subprocess.run([sys.executable, __file__, "child"], check=True)
"""
TESTS = """
    import unittest
    import torch
    import model

    class Model(unittest.TestCase):
        @classmethod
        def setUpClass(cls):
            cls.x = torch.rand(2, 4)

        def test_soften(self):
            self.assertEqual(model.soften(self.x).shape, (2, 4))

    def normalises(self):
        model.normalise(torch.ones(2, 4))

    for number in range(6):
        setattr(Model, f"test_{number}", normalises)
"""


@pytest.fixture
def project(project):
    project.write("model.py", MODEL)
    project.write("predict.py", PREDICT)
    project.write("labels.txt", "cat")
    project.write("test_model.py", TESTS)
    project.commit()
    return project


def compare(project, *words):
    return project.torchgate("compare", "--base=main", *words)


def test_what_a_scripts_child_prints_is_compared_and_no_run_finds_anothers_files(project):
    project.edit("predict.py", "logits.softmax(-1)", "logits.softmax(0)")
    project.edit("predict.py", "    print(", "    print(logits.sum().item())\n    print(")
    run = compare(project, "--", "python", "predict.py")
    assert run.exit_code == 1 and "results changed by" in run.message("predict"), run.output
    assert "set aside, for differing from run to run: `stopwatch`" in str(run.case("predict"))
    assert project.read("labels.txt") == "cat" and not (project.folder / "cache.txt").exists()


def test_under_unittest_the_base_only_runs_what_the_change_reaches(project):
    project.edit("model.py", "x.softmax(-1)", "x.softmax(dim=-1)")
    project.edit("model.py", "time.time_ns()", "time.time()")
    run = compare(project, "--", "PYTHONPATH=.", "python", "-m", "unittest")
    assert run.exit_code == 0, run.output
    assert "1 test compared (6 out of the change's reach): results identical" in run.output
    assert run.results["coverage"]["missed"] == {"model.py": [18]}
    assert "Ran 1 test " in next((project.folder / "torchgate-out/logs").iterdir()).read_text()


def test_shards_under_xdist_merge_into_one_finding_that_one_accept_settles(project):
    project.edit("model.py", "0.5", "0.4")
    for shard in "12":
        options = ["--shard", f"{shard}/2", "--out", f"torchgate-out/{shard}"]
        assert compare(project, *options, "--", "pytest", "-n1").exit_code == 1
    merged = project.torchgate("merge", "torchgate-out/1", "torchgate-out/2")
    [finding] = merged.case("tests")["findings"]
    assert "first in `normalise` (model.py:11), in 6 tests" in finding["message"]
    assert project.torchgate("accept").exit_code == 0
    assert compare(project, "--", "pytest").exit_code == 0


@pytest.mark.parametrize(
    ("words", "exit_code", "expected"),
    [
        (["python", "-c", "print(1)"], 3, "the command compared no tensor"),
        (["pytets"], 3, "can't start pytets"),
        (["python", "-c", "print('last words'); 1 / 0"], 1, "last words"),
        (["python", "-c", "print('last words'); import time; time.sleep(60)"], 1, "time limit"),
    ],
)
def test_a_command_that_shows_nothing_is_no_pass(project, words, exit_code, expected):
    run = compare(
        project, "--timeout=2" if "time limit" in expected else "--timeout=1h", "--", *words
    )
    assert run.exit_code == exit_code and expected in run.output, run.output
