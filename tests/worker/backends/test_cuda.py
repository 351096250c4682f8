"""What only a card can show. The conformance tests cover the rest."""

import pytest

from support import needs_cuda

pytestmark = needs_cuda

MODELS = """
    import torch

    def product():
        def model(x):
            assert x.is_cuda and not torch.backends.cuda.matmul.allow_tf32
            return x @ x

        torch.backends.cuda.matmul.allow_tf32 = True
        return model, torch.randn(4096, 4096)

    def greedy():
        return (lambda x: x.new_empty(2**40)), torch.ones(1)
"""
SPEC = """
    devices: {cuda: {backends: eager}}
    models:
      product: {factory: "models.py:product"}
      greedy: {factory: "models.py:greedy"}
"""


@pytest.fixture(scope="module")
def run(shared_project):
    shared_project.write("models.py", MODELS)
    shared_project.write("torchgate.yaml", SPEC)
    return shared_project.torchgate("run")


def test_both_sides_get_the_specs_tf32_and_the_card_keys_the_row(run):
    environment = run.case("product")["measurement"]["environment"]
    assert run.case("product")["verdict"] == "pass", run.output
    assert environment["device"] and environment["device"] in environment["machine"]


def test_the_clock_waits_for_the_card(run):
    metrics = run.case("product")["metrics"]
    assert metrics["flops"] / (metrics["abs_latency"] / 1e3) < 1e15  # beyond any card in float32


def test_peak_memory_is_the_allocators(run):
    assert run.case("product")["metrics"]["dynamo_peak_mem"] == pytest.approx(0.134, rel=0.05)


def test_running_out_of_it_is_oom(run):
    assert run.case("greedy")["status"] == "OOM"


def test_tf32_can_be_switched_on(project):
    project.write(
        "models.py", MODELS.replace("and not torch", "and torch").replace("= True", "= False")
    )
    project.write("torchgate.yaml", SPEC.replace("eager}", "eager, tf32: true}"))
    assert project.torchgate("run", "--only=product").exit_code == 0
