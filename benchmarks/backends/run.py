"""Each backend's latency against a plain loop over the same artifact. Needs `make setup-xla`.

The machine's speed drifts by more than the 10% in question, so the two take turns: each of our
processes is followed at once by half a second of the plain loop, and the ratios' median counts.
"""

import shutil
import statistics
import subprocess
from pathlib import Path

from harness import heading, row, run_parts, scratch_project

from gate.engine.runner import Errand, open_runner
from gate.engine.workers.environment import variables_for
from gate.protocol import Task, artifact_folder
from gate.records import Invocation
from gate.spec import load_spec

HERE = Path(__file__).resolve().parent
DEVICES = {
    "cpu": {"backends": ["eager", "inductor", "export", "aotinductor", "onnxruntime"]},
    "xla": {"backends": ["lazy", "openxla"], "python": str(HERE / "../../.venv-xla/bin/python")},
}
TURNS = 25


def take_turns(launch):
    """Pairs of our latency and the plain loop's."""
    assert not launch.run().measurement.failure
    job = launch.job
    with subprocess.Popen(
        [launch.python, HERE / "plain.py", job.case.backend.use, artifact_folder(job.cache)],
        env=variables_for(threads=1) | {"PJRT_DEVICE": "CPU"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as plain:
        assert plain.stdout.readline() == "ready\n"
        for _ in range(TURNS):
            [timing] = launch.doing(task=Task.TIME).run().measurement.timings
            print(file=plain.stdin, flush=True)
            yield 1e3 * statistics.median(timing.candidate), float(plain.stdout.readline())


def agreement():
    heading("Backend", "torchgate", "Plain loop", "Ratio")
    agrees = True
    with scratch_project() as project:
        shutil.copy(HERE / "models.py", project.folder)
        models = {"m": {"factory": "models.py:make"}}
        project.write("torchgate.yaml", {"version": 1, "devices": DEVICES, "models": models})
        spec = load_spec(project.folder / "torchgate.yaml")
        with open_runner(spec.folder, Invocation("", str(project.folder))) as runner:
            for case in spec.cases:
                with runner.launches(Errand(case, wanted=lambda _: None)) as (launch, _):
                    pairs = list(take_turns(launch))
                ratio = statistics.median(ours / plain for ours, plain in pairs)
                times = (f"{statistics.median(side):.2f} ms" for side in zip(*pairs, strict=True))
                row(case.backend.name, *times, f"{ratio:.3f}")
                agrees &= abs(ratio - 1) <= 0.1
    return agrees


if __name__ == "__main__":
    run_parts(agreement)
