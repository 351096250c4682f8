"""One real run under Inductor. Faults are planted with `is_compiling`, to outlive torch's fixes."""

import pytest

MODELS = """
    import os
    import torch
    from torch import nn
    from torch.compiler import is_compiling

    def healthy():
        layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.GELU(), nn.Dropout(0.5)
        return nn.Sequential(*layers, nn.Conv2d(4, 2, 1)), torch.randn(2, 3, 8, 8)

    class Planted(nn.Module):
        def __init__(self, kind):
            super().__init__()
            self.kind, self.calls = kind, 0
            self.gain = nn.Parameter(torch.randn(4))
            self.register_buffer("seen", torch.zeros(4))

        def forward(self, x):
            y = x * self.gain
            if self.kind == "random":
                return y + torch.randn_like(y)
            if self.kind == "nan":
                return y * float("nan")
            if self.kind == "branch" and y.abs().sum() > 0:
                return y + 1
            if self.kind == "loop":
                for _ in range(2):
                    y = step(y)
                    torch._dynamo.graph_break()
            if self.kind == "recompiles":
                self.calls += 1
                return y + self.calls
            if is_compiling() and self.kind in ("value", "precompiled"):
                return y * 1.01
            if is_compiling() and self.kind == "gradient":
                return y + (y - y.detach()) * 0.01
            if is_compiling() and self.kind == "buffer":
                self.seen += 1
            if is_compiling() and self.kind == "input":
                x += 1
            return y

    def step(y):
        return y * 2

    def planted(kind):
        model = Planted(kind)
        return torch.compile(model) if kind == "precompiled" else model, torch.randn(4)

    def compiled_by_method():
        model = Planted("healthy")
        model.compile()
        return model, torch.randn(4)

    def resizable(fault):
        def model(x, y):
            if fault == "static" and is_compiling():
                x = x.reshape(5)
            return x * y + (torch.arange(len(x)) == 39) * (fault == "large" and is_compiling())

        return model, (torch.randn(5), torch.randn(5))

    def unsteady():
        noise = torch.compiler.disable(lambda: torch.tensor(list(os.urandom(4))))
        return (lambda x: x + noise()), torch.zeros(4)

    def uncompiled():
        disabled = torch.compiler.disable(lambda x: x + 1)
        return (lambda x: disabled(x)), torch.zeros(4)

    def suppressed():
        torch._dynamo.config.suppress_errors = True

        def refuse(graph):
            if "cos" in str(graph):
                raise RuntimeError("no cosines")

        torch._inductor.config.post_grad_custom_post_pass = refuse

        def model(x):
            x = x.sin()
            torch._dynamo.graph_break()
            return x.cos()

        return model, torch.zeros(4)

    def later_call():
        disabled = torch.compiler.disable(lambda x: x + 1)
        model = lambda x, off: disabled(x) if off else x + 1
        return model, [(torch.zeros(4), False), (torch.zeros(4), True)]

    def silent():
        return (lambda x: str((x + 1).sum())), torch.zeros(4)

    def temporaries():
        # The product is 4 MB, and lives only inside the compiled graph.
        factors = torch.randn(1000, 2), torch.randn(2, 1000)
        return (lambda a, b: (a @ b).sin().cos().sum()), factors
"""

SPEC = """
    models:
      healthy:
        factory: models.py:healthy
        checks: correctness
        mode: [inference, training]
        dtype: [float32, bfloat16, float16]
      planted:
        factory: models.py:planted
        checks: correctness
        params:
          kind: [random, nan, branch, loop, recompiles, value, precompiled, buffer, input]
      gradient:
        {factory: "models.py:planted", params: {kind: gradient}, mode: training}
      tolerated:
        {factory: "models.py:planted", checks: correctness, params: {kind: value}, tolerance: 2e-2}
      timed_nan: {factory: "models.py:planted", checks: performance, params: {kind: nan}}
      method: {factory: "models.py:compiled_by_method", checks: correctness}
      resizable: &resizable
        factory: models.py:resizable
        params: {fault: none}
        checks: correctness
        dynamic: {rows: {min: 2, max: 40, axes: {"*": 0}}}
      wrong_when_large: {<<: *resizable, params: {fault: large}}
      specialised: {<<: *resizable, params: {fault: static}}
      unsteady: {factory: "models.py:unsteady"}
      uncompiled: {factory: "models.py:uncompiled"}
      suppressed: {factory: "models.py:suppressed"}
      later_call: {factory: "models.py:later_call"}
      silent: {factory: "models.py:silent"}
      temporaries: {factory: "models.py:temporaries"}
"""


def planted(kind):
    return f"planted[kind={kind}]/cpu/inductor/inference/default"


@pytest.fixture(scope="module")
def run(shared_project):
    shared_project.write("models.py", MODELS)
    shared_project.write("torchgate.yaml", SPEC)
    return shared_project.torchgate("run")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("mode", ["inference", "training"])
def test_a_healthy_model_passes(run, mode, dtype):
    case = run.case(f"healthy/cpu/inductor/{mode}/{dtype}")
    assert (case["verdict"], case["metrics"]["graph_breaks"]) == ("pass", 0), case["findings"]
    assert 0 <= case["metrics"]["error_mean"] <= case["metrics"]["error_max"] < 0.1


@pytest.mark.parametrize("name", [planted("random"), "tolerated", "method"])
def test_shared_randomness_and_a_tolerated_error_pass(run, name):
    assert run.case(name)["verdict"] == "pass"


@pytest.mark.parametrize(
    ("name", "status", "cause"),
    [
        (planted("value"), "fail_accuracy", "`output` in call 1"),
        (planted("precompiled"), "fail_accuracy", "`output` in call 1"),
        (planted("buffer"), "fail_accuracy", "buffer `seen` after call 1"),
        (planted("input"), "fail_accuracy", "input `args[0]` after call 1"),
        (planted("nan"), "fail_accuracy", "4 NaN of 4, already in eager"),
        ("timed_nan", "fail_accuracy", "4 NaN of 4"),
        ("gradient", "fail_accuracy", "gradient `gain` in call 1"),
        ("wrong_when_large", "fail_accuracy", "largest shapes (rows=40: `x` (40,), `y` (40,))"),
        ("specialised", "fail_to_run", "Constraint"),
        ("silent", "fail_accuracy", "nothing to compare"),
        ("unsteady", "eager_two_runs_differ", "in a second eager run"),
        ("uncompiled", "not_compiled", "nothing was compiled"),
        ("suppressed", "not_compiled", "no cosines"),
        ("later_call", "not_compiled", "call 2 ran no compiled code"),
        (planted("recompiles"), "not_compiled", "recompile limit"),
    ],
)
def test_a_fault_has_its_status_and_cause(run, name, status, cause):
    assert run.case(name)["status"] == status
    assert cause in run.message(name)
    assert run.exit_code == 1


@pytest.mark.parametrize("kind", ["branch", "loop"])
def test_breaks_that_pytorchs_counter_misses_are_counted_and_placed(run, kind):
    case = run.case(planted(kind))
    assert case["metrics"]["graph_breaks"] == 1
    assert case["measurement"]["compilation"]["break_reasons"][0].startswith("models.py:")


def test_dynamic_shapes_are_compiled_once(run):
    case = run.case("resizable")
    assert (case["verdict"], case["measurement"]["notes"]) == ("pass", [])


def test_peak_memory_is_the_tensors_own_and_sees_inside_compiled_code(run):
    metrics = run.case("temporaries")["metrics"]
    assert metrics["eager_peak_mem"] == pytest.approx(0.008, rel=0.01)
    assert metrics["dynamo_peak_mem"] == pytest.approx(0.004, rel=0.01)
    assert metrics["compression_ratio"] == pytest.approx(2, rel=0.01)


def test_a_case_after_failures_is_still_timed(run):
    metrics = run.case("temporaries")["metrics"]
    assert 0 < metrics["speedup_low"] <= metrics["speedup"] <= metrics["speedup_high"]
    assert 0 <= metrics["p_value"] <= 1
    assert metrics["abs_latency"] > 0 and metrics["compilation_latency"] > 0


def test_dynamo_switched_off_is_no_pass(project):
    project.write("models.py", MODELS)
    project.write("torchgate.yaml", "{models: {m: {factory: 'models.py:healthy'}}}")
    run = project.torchgate("run", TORCHDYNAMO_DISABLE="1")
    assert (run.exit_code, run.case("m")["status"]) == (1, "not_compiled")
    assert "TORCHDYNAMO_DISABLE=1 is set" in run.output
