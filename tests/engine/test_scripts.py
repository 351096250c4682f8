"""Scripts in a spec. Their noise comes from a counter, so nothing here depends on the machine."""

import os

import pytest

SCRIPT = """
    import os, sys
    from pathlib import Path
    from shop.figures import SCORE, SPEED

    with Path(os.environ["COUNTER"]).open("a") as counter:
        counter.write(".")
        jitter = counter.tell() * 7 % 5 / 1000
    assert sys.argv[1:] == ["--batch-size", "8", "--fast", "--prompt", "a; rm $HOME"]
    print(f":tokens/s,{SPEED * (1 + jitter)};:Log Likelihood,{SCORE};")
"""
SPEC = """
    baseline: baseline.csv
    scripts:
      decode:
        script: tools/bench.py
        timing_budget: 5
        params: {batch-size: 8, prompt: "a; rm $HOME", fast: null}
        metrics:
          tokens/s: {better: higher, target: 50, change: 5%}
          Log Likelihood: {better: higher, change: 1%}
"""
CASE = "decode[batch-size=8,fast=null,prompt=a; rm $HOME]/cpu/script"


@pytest.fixture
def torchgate(project, tmp_path_factory):
    project.write("tools/bench.py", SCRIPT)
    project.write("src/shop/figures.py", "SPEED = 100\nSCORE = -2.0\n")
    project.write("torchgate.yaml", SPEC)
    variables = {
        "COUNTER": str(tmp_path_factory.mktemp("counter") / "runs"),
        "PYTHONPATH": os.fspath(project.folder / "src"),  # as an editable install would
    }

    def torchgate(*words):
        return project.torchgate(*words, **variables)

    assert (torchgate("run").exit_code, torchgate("accept").exit_code) == (3, 0)
    project.write(".gitignore", "torchgate-out")
    project.commit()
    return torchgate


def change(project, old, new):
    project.edit("src/shop/figures.py", old, new)


def test_unchanged_code_passes_with_its_metrics_in_the_baseline(torchgate, project):
    [row] = project.rows("baseline.csv")
    assert (row["id"], row["metric_log_likelihood"]) == (CASE, "-2.0")
    assert torchgate("run", "--base=HEAD").exit_code == 0
    assert "tokens/s 100." in project.read("torchgate-out/summary.md")


def test_a_steady_score_is_gated_by_the_baseline_and_can_be_accepted(torchgate, project):
    change(project, "-2.0", "-2.2")
    run = torchgate("run")
    assert run.exit_code == 1
    assert run.message(CASE) == "`Log Likelihood` -2.2 (< -2.02; -8.9% from target)"
    assert (torchgate("accept").exit_code, torchgate("run").exit_code) == (0, 0)
    duel = torchgate("run", "--base=HEAD")
    assert duel.exit_code == 0
    loosened = duel.results["loosened"]
    assert "`Log Likelihood` went from -2 to -2.2" in loosened[0]["message"]


def test_a_noisy_figure_takes_a_duel_and_can_be_accepted(torchgate, project):
    change(project, "100", "80")
    alone = torchgate("run")
    assert alone.exit_code == 0 and "only a suspicion" in alone.output
    duel = torchgate("run", "--base=HEAD")
    assert duel.exit_code == 1 and "`tokens/s` 80." in duel.message(CASE)
    assert (torchgate("accept").exit_code, torchgate("run", "--base=HEAD").exit_code) == (0, 0)
    change(project, "80", "60")
    assert torchgate("run", "--base=HEAD").exit_code == 1


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("100", "40", "(< 50; -19."),
        ("-2.0", "float('nan')", "`Log Likelihood` is `nan`, which is no finite number"),
        ("-2.0", "'\\n'", "did not print the metric `Log Likelihood`, only `tokens/s`"),
        ("-2.0", "-2.0; import os; os.abort()", "died of SIGABRT"),
    ],
)
def test_a_missed_target_or_a_missing_metric_fails(torchgate, project, old, new, cause):
    change(project, old, new)
    run = torchgate("run")
    assert run.exit_code == 1 and cause in run.message(CASE)
