"""Which devices and backends a spec can have here, and what is said of the others."""

import pytest

from torchgate.errors import InvalidFileError
from torchgate.spec import load_spec

SPEC = """
    devices:
      cpu:
        backends: {eager: {}, inductor: {}, onnxruntime: {optional: true}, fancy: {use: fancy}}
      xla: {}
      xpu: {optional: true}
    models: {m: {factory: "models.py:make", checks: correctness}}
"""


@pytest.fixture
def bare(project):
    project.write("models.py", "import torch\nmake = lambda: (torch.nn.Tanh(), torch.ones(2))")
    project.write("torchgate.yaml", SPEC)
    project.write("site/sitecustomize.py", "import sys\nsys.modules['onnxscript'] = None")
    return lambda command: project.torchgate(command, PYTHONPATH="site", CXX="no-such-compiler")


def test_what_is_required_is_an_error_with_its_remedy_and_what_is_optional_is_skipped(bare):
    run = bare("run")
    found = {f"{c['dev']}/{c['backend']}": c for c in run.results["cases"]}
    assert run.exit_code == 3 and found.pop("cpu/eager")["verdict"] == "pass"
    for name, verdict, remedy in [
        ("cpu/inductor", "error", "install g++"),
        ("cpu/fancy", "error", "no backend `fancy` is registered"),
        ("cpu/onnxruntime", "skipped", "-m pip install onnxscript"),
        ("xla/lazy", "error", "-m pip install torch==2.9.0 torch_xla==2.9.0"),
        ("xpu/inductor", "skipped", "built without `xpu`"),
    ]:
        assert (found[name]["status"], found[name]["verdict"]) == ("unavailable", verdict)
        assert remedy in found[name]["findings"][0]["message"]


def test_doctor_tells_the_same_without_running_a_model(bare):
    doctor = bare("doctor")
    assert (doctor.exit_code, doctor.results) == (3, None)
    for line in ("ok       eager", "MISSING  inductor", "absent   onnxruntime", "MISSING  lazy"):
        assert line in doctor.output


def test_doctor_without_a_spec_tries_everything(project):
    doctor = project.torchgate("doctor")
    assert doctor.exit_code == 0 and "ok       aotinductor" in doctor.output


def spec(backends, model):
    return f"devices: {{cpu: {backends}}}\nmodels: {{m: {{factory: 'a:b', {model}}}}}"


def test_what_cannot_work_is_left_out_of_a_matrix_with_a_note(project):
    text = spec("{backends: [inductor, onnxruntime, lazy]}", "mode: [inference, training]")
    loaded = load_spec(project.write("spec.yaml", text))
    assert len(loaded.cases) == 3
    assert loaded.left_out == (
        "Left out for `m`: `onnxruntime` does not train.",
        "Left out for `m`: `lazy` does not run on `cpu`.",
    )


@pytest.mark.parametrize(
    ("device", "model", "cause"),
    [
        ("{backends: onnxruntime}", "mode: training", "does not train, so it has no case"),
        ("{backends: onnxruntime}", "dtype: bfloat16", "takes no bfloat16"),
        ("{backends: {a: {use: inducter}}}", "", "Did you mean `inductor`?"),
        ("{backends: {inductor: {opset: 18}}}", "", "`opset` does not apply to `inductor`"),
        ("{pjrt_device: TPU}", "", "only applies to `xla`"),
        ("{}", "onnx_file: absent.onnx", "there is no file `absent.onnx`"),
        ("{}", "onnx_file: absent.onnx", "none of its backends is `onnxruntime`"),
    ],
)
def test_a_spec_that_asks_for_nothing_else_is_refused(project, device, model, cause):
    with pytest.raises(InvalidFileError) as refusal:
        load_spec(project.write("spec.yaml", spec(device, model)))
    assert cause in str(refusal.value)
