"""What a card needs of us, as far as it shows without one."""

import subprocess
import sys

import pytest
import torch
from torch import nn

from torchgate.worker.backends.onnxruntime import run_in_place
from torchgate.worker.measure.memory import peak_bytes
from trials import run_trial

TF32 = """
import torch
from torchgate.worker.devices.accelerator import allow_tf32
backends = torch.backends
for allowed in (False, True, False):
    backends.fp32_precision = "ieee" if allowed else "tf32"
    allow_tf32(allowed)
    assert backends.cudnn.allow_tf32 == backends.cuda.matmul.allow_tf32 == allowed
    for part in (backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul):
        assert (part.fp32_precision == "tf32") == allowed
"""


def test_tf32_follows_the_spec_in_both_of_torchs_apis():
    assert subprocess.run([sys.executable, "-c", TF32], check=False).returncode == 0


def test_onnx_runtime_reads_tensors_where_they_are(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    x, file = torch.randn(3, 4).T, tmp_path / "model.onnx"
    torch.onnx.export(nn.Tanh(), (x,), file, input_names=["x"], output_names=["y"], dynamo=False)
    [y] = run_in_place(runtime.InferenceSession(file), {"x": x}, ["y"])
    torch.testing.assert_close(torch.as_tensor(y), x.tanh())


def test_packed_weights_count_as_memory():
    def quantise(model):
        return torch.ao.quantization.quantize_dynamic(model, {nn.Linear}, torch.qint8)

    trial = run_trial(lambda: (nn.Sequential(nn.Linear(1000, 1000)), torch.ones(1, 1000)), quantise)
    assert 10**6 < peak_bytes(trial.side, trial.candidate.weights) < 1.1 * 10**6


def halve(module, _=None):
    module.weight.data.mul_(0.5)


def large(writes):
    def factory():
        model = nn.Linear(3000, 3000)
        if writes:
            model.register_forward_pre_hook(halve)
        return model, torch.ones(1, 3000)

    return factory


@pytest.mark.parametrize("writes", [False, True])
def test_a_large_models_copies_share_its_weights_unless_it_writes_to_them(writes):
    trial = run_trial(large(writes))
    places = {side.copy.model.weight.data_ptr() for side in (trial.reference, trial.side)}
    assert not trial.measurement.failure and len(places) == 1 + writes


def test_a_backend_that_spoils_shared_weights_does_not_pass():
    def spoil(model):
        return lambda x: halve(model) or model(x)

    assert run_trial(large(False), spoil).measurement.failure
