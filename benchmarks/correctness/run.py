"""What torchgate catches and passes: `run.py [corpus] [planted] [memory]`.

Exits 1 on a missed fault, a false alarm or a missed target. All but `memory` need transformers.
"""

import functools
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import yaml
from harness import TORCHGATE, heading, row, run_parts

import torchgate

HERE = Path(__file__).parent
PLANTED_IN = ("bert", "llama", "resnet")
SIZES = (0.5, 0.2, 0.1, 0.05, 0.02, 0.01, 5e-3, 2e-3, 1e-3, 5e-4, 2e-4, 1e-4)


def gated(models, devices=None):
    """The cases of a real run, by id."""
    for settings in models.values():
        settings |= {"factory": str(HERE / settings["factory"]), "checks": "correctness"}
    with tempfile.TemporaryDirectory() as folder:
        spec = Path(folder, "spec.yaml")
        spec.write_text(
            yaml.safe_dump({"models": models} | ({"devices": devices} if devices else {}))
        )
        subprocess.run([TORCHGATE, "run", spec, "--out", folder], capture_output=True, check=False)
        cases = json.loads(Path(folder, "results.json").read_text())["cases"]
    return sorted(cases, key=lambda case: case["id"])


def corpus():
    heading("Corpus", "torchgate", "same", "assert_close", "Our reason")
    ok = True
    for module, objection, silence in (
        ("faults", "caught", "MISSED"),
        ("healthy", "ALARM", "pass"),
    ):
        spec = yaml.safe_load((HERE / f"{module}.yaml").read_text())
        for case in gated(spec["models"], spec.get("devices")):
            *_, mode, dtype = case["id"].split("/")
            command = [sys.executable, HERE / "peers.py", module, case["name"], mode, dtype]
            fails = case["verdict"] != "pass"
            ok &= fails == (module == "faults")
            words = [objection if fails else silence, "", ""]
            if case["backend"] == "inductor":
                peers = subprocess.run(command, capture_output=True, text=True, check=False)
                objections = json.loads(peers.stdout) if peers.returncode == 0 else [True, True]
                words[1:] = [objection if objects else silence for objects in objections]
            reason = case["measurement"]["failure"]["cause"].split(":")[0] if fails else ""
            row(f"{case['name']}, {mode}, {dtype}", *words, reason)
    return ok


def build(name, dtype):
    import architectures

    torch.manual_seed(0)
    model, samples = getattr(architectures, name)()
    return model.to(dtype), samples.to(dtype) if isinstance(samples, torch.Tensor) else samples


def is_caught(backend, size, training, name, dtype=torch.float32):
    wrong = functools.partial(backend, size=size)
    result = torchgate.check_tolerance(name, *build(name, dtype), wrong, training=training)
    assert result.status in ("pass", "fail_accuracy"), result
    return not result


def planted():
    import peers
    import planted as faults

    heading(f"Planted at 1% in {', '.join(PLANTED_IN)}", "torchgate", "same", "assert_close")
    ok = True
    for backend in faults.IN_INFERENCE + faults.IN_TRAINING:
        training = backend in faults.IN_TRAINING
        wrong = functools.partial(backend, size=0.01)
        verdicts = [
            (
                is_caught(backend, 0.01, training, name),
                *peers.objections(*build(name, torch.float32), wrong, training),
            )
            for name in PLANTED_IN
        ]
        ok &= all(ours for ours, *_ in verdicts)
        row(backend.__name__, *(f"{sum(v)} of {len(v)}" for v in zip(*verdicts, strict=True)))

    heading("Smallest error caught", *PLANTED_IN)
    for backend in (faults.one_element_off, faults.output_scaled, faults.gradient_scaled):
        for dtype in (torch.float32, torch.float16, torch.bfloat16):
            smallest = [
                smallest_caught(backend, backend in faults.IN_TRAINING, n, dtype)
                for n in PLANTED_IN
            ]
            row(f"{backend.__name__}, {dtype}", *smallest)
    return ok


def smallest_caught(backend, training, name, dtype):
    smallest = f"over {SIZES[0]:.0%}"
    for size in SIZES:
        if not is_caught(backend, size, training, name, dtype):
            break
        smallest = f"{size * 100:g}%"
    return smallest


def compare_large(gigabytes):
    """Seconds and further GB to compare a close pair, then a wrong one, then `max_diff` it."""
    from torchgate.spec import load_spec
    from torchgate.worker.correctness.exact import Names
    from torchgate.worker.correctness.rules import Rules
    from torchgate.worker.correctness.tolerance import Tolerance
    from torchgate.worker.model.snapshot import Role, Snapshot

    def snapshots(tensor):
        return [Snapshot(Role.OUTPUT, "", {"output": tensor})]

    case = load_spec(HERE / "faults.yaml").cases[0]
    expected = torch.randn(int(gigabytes * 1e9 / 4))
    actual = expected * (1 + 1e-6)
    comparison = Tolerance(
        snapshots(expected), Rules(case), lambda: None, lambda: None, Names("", "")
    )
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    assert comparison.failure(snapshots(actual)) is None
    actual[-1] += 1
    assert (
        comparison.failure(snapshots(actual)) and torchgate.max_diff(expected, actual)["abs"] > 0.9
    )
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return time.perf_counter() - start, grown * 1024 / 1e9


def memory():
    import multiprocessing

    from torchgate.engine.workers.environment import variables_for

    os.environ.update(variables_for(threads=1))  # a worker's allocator settings
    heading("Outputs compared", "Seconds", "Seconds per GB, against the first", "Further memory")
    rates = []
    for gigabytes in (0.25, 0.5, 1):
        with multiprocessing.get_context("spawn").Pool(1) as pool:  # a fresh high-water mark
            seconds, grown = pool.apply(compare_large, [gigabytes])
        rates.append(seconds / gigabytes)
        row(f"{gigabytes} GB", f"{seconds:.1f}", f"{rates[-1] / rates[0]:.2f}x", f"{grown:.3f} GB")
    return grown <= 0.5


torch.set_num_threads(1)
if __name__ == "__main__":
    run_parts(corpus, planted, memory)
