"""Task scores, on models whose mistakes are known."""

import json

import pytest

from support import REPOSITORY

MODELS = """
    import torch

    WRONG = 0.0

    class Classifier(torch.nn.Module):
        def forward(self, x):
            return {"logits": torch.where(x[:, 2:] < WRONG, -x[:, :2], x[:, :2])}

    def make():
        return Classifier(), torch.rand(100, 3)

    def batches(number=200):
        for _ in range(number):
            x = torch.rand(100, 3)
            yield x, x[:, :2].argmax(1)

    def few():
        return batches(2)

    def score(output, labels):
        return output["logits"].argmax(1) == labels

    def mean(output, labels):
        return score(output, labels).float().mean()

    def spoil(share):
        def convert(model, samples):
            return lambda x: {"logits": model(x)["logits"] * (2 - 3 * (x[:, 2:] > 1 - share))}

        return convert

    mild, harsh = spoil(0.001), spoil(0.03)

    def nothing(model, samples):
        return model
"""


def entry(backend, data="batches", score="score", **keys):
    quality = {"data": f"models.py:{data}", "score": f"models.py:{score}", "drop": "1%"}
    common = {"factory": "models.py:make", "checks": "correctness", "backends": backend}
    return common | {"quality": quality} | keys


def write(project, models, **keys):
    backends = {name: {"use": f"models.py:{name}"} for name in ("mild", "harsh", "nothing")}
    devices = {"cpu": {"backends": backends | {"eager": {}, "export": {}}}}
    project.write("models.py", MODELS)
    project.write("torchgate.yaml", json.dumps({"devices": devices, "models": models} | keys))


@pytest.fixture(scope="module")
def run(shared_project):
    models = {name: entry(name) for name in ("mild", "harsh", "nothing")}
    models |= {"few": entry("mild", "few"), "scalar": entry("mild", score="mean")}
    models |= {"exact": entry("export", "few"), "unscored": entry("mild")}
    del models["unscored"]["quality"]
    write(shared_project, models)
    return shared_project.torchgate("run")


def test_a_lossy_backend_passes_once_its_interval_is_clear(run, shared_project):
    case = run.case("mild")
    assert case["verdict"] == "pass" and 600 < case["metrics"]["quality_examples"] < 3000
    [row] = [r for r in shared_project.rows("torchgate-out/results.csv") if r["name"] == "mild"]
    assert 0.99 < float(row["quality"]) <= float(row["eager_quality"]) == 1


@pytest.mark.parametrize(
    ("name", "verdict", "text"),
    [
        ("harsh", "fail", "% below eager's (> 1.00% allowed)"),
        ("few", "error", "too few examples to judge its quality against eager's: 200, where about"),
        ("scalar", "fail", "in `quality.score`: it returns the shape (), not one number per"),
        ("nothing", "error", "the converter returned the model unchanged"),
    ],
)
def test_what_does_not_pass_says_why(run, name, verdict, text):
    assert run.case(name)["verdict"] == verdict and text in run.message(name)


def test_an_exact_backend_needs_no_more_examples_and_its_output_keeps_its_form(run):
    assert (run.case("exact")["verdict"], run.case("exact")["metrics"]["quality"]) == ("pass", 1)


def test_a_converter_that_fails_the_tolerance_is_pointed_to_these_rules(run):
    assert "better judged by `quality`" in run.case("unscored")["findings"][0]["remedy"]


def test_a_score_can_judge_a_changes_results(project):
    write(project, {"m": entry("eager", results="quality")}, baseline="baseline.csv")
    project.write("baseline.csv", "id,machine\n")
    project.commit()
    project.edit("models.py", "WRONG = 0.0", "WRONG = 0.0; torch.where = lambda c, a, b: 2 * b")
    run = project.torchgate("run", "--base", "HEAD")
    assert run.exit_code == 0 and "Its `quality` judges that" in run.output
    project.write("models.py", MODELS.replace("WRONG = 0.0", "WRONG = 0.05"))
    run = project.torchgate("run", "--base", "HEAD")
    assert run.exit_code == 1 and "below the base's" in run.message("m")
    assert project.torchgate("accept").exit_code == 0
    assert project.torchgate("run", "--base", "HEAD").exit_code == 0
    project.edit("models.py", "yield x,", "yield 2 * x,")
    run = project.torchgate("run", "--base", "HEAD")
    assert run.exit_code == 1 and "the base's examples are others" in run.output


def test_other_weights_are_scored_against_the_base_too(project):
    write(project, {"m": entry("eager")})
    project.edit("models.py", "WRONG = 0.0", "WRONG, NOISE = 0.0, 0.01")
    layer = "Classifier(); model.noise = torch.nn.Parameter(NOISE * torch.randn(2))"
    project.edit("models.py", "return Classifier(),", f"model = {layer}; return model,")
    project.edit("models.py", "2])}", "2]) + self.noise}")
    project.commit()
    project.edit("models.py", "0.0, 0.01", "0.0, 1.0")
    run = project.torchgate("run", "--base", "HEAD")
    assert run.case("m")["results"] == "changed"
    assert run.exit_code == 1 and "below the base's" in run.output


def test_the_example_runs_torchao_and_openvino(project):
    spec = str(REPOSITORY / "examples/int8/torchgate.yaml")
    run = project.torchgate("run", spec, CI="true")  # which keeps OpenVINO from calling home
    int8, openvino = (
        run.case(f"classifier/cpu/{n}/inference/default") for n in ("int8", "openvino")
    )
    assert run.exit_code == 0 and int8["measurement"]["is_lossy"], run.output
    assert int8["metrics"]["error_max"] > 1e-3 > openvino["metrics"]["error_max"] > 0


def test_a_score_that_falls_with_the_preparation_of_its_examples_blocks(project):
    write(project, {"m": entry("eager")})
    project.commit()
    project.edit("models.py", "yield x,", "yield x[:, [1, 0, 2]],")
    run = project.torchgate("run", "--base", "HEAD")
    assert run.exit_code == 1 and "now prepares otherwise" in run.output
