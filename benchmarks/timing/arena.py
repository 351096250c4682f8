"""Real duels of `models.py` against its own commit, in a scratch repository."""

import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, nullcontext
from pathlib import Path

import yaml

from gate.engine.runner import Plan, open_runner
from gate.records import Invocation
from gate.repo.base import check_out
from gate.store.project import Criteria, Project

MODELS = ("tiny", "transformer", "convnet")
BACKENDS = ("eager", "inductor")
NOISES = ("quiet", "busy")

# Keeps a core, the shared caches and the memory bus busy.
NEIGHBOUR = """
import numpy
big, square = numpy.ones(10_000_000), numpy.ones((500, 500))
while True:
    big.copy(), square @ square
"""


@contextmanager
def neighbour():
    process = subprocess.Popen([sys.executable, "-c", NEIGHBOUR], env={"OMP_NUM_THREADS": "1"})
    try:
        yield
    finally:
        process.kill()
        process.wait()


def noise(kind):
    return neighbour() if kind == "busy" else nullcontext()


class Arena:
    def __init__(self, criteria, base, runner):
        self.criteria, self._base, self._runner = criteria, base, runner

    def case(self, model, backend):
        [case] = self.criteria.own.spec.select((f"{model}/cpu/{backend}/*",))
        return case

    def measure(self, case, wanted):
        measurement = self._runner.measure(Plan(case, wanted, rival=self._base.rival(case)))
        assert not measurement.failure and not measurement.duel.obstacle, measurement
        return measurement


@contextmanager
def arena(threads, extra_layers=0):
    with tempfile.TemporaryDirectory() as folder:
        models = Path(shutil.copy(Path(__file__).with_name("models.py"), folder))
        spec = {
            "version": 1,
            "devices": {"cpu": {"threads": threads, "backends": list(BACKENDS)}},
            "models": {name: {"factory": f"models.py:{name}"} for name in MODELS},
        }
        Path(folder, "torchgate.yaml").write_text(yaml.safe_dump(spec))
        for command in ("init -q", "add .", "-c user.name=b -c user.email=b@b commit -qm base"):
            subprocess.run(["git", *command.split()], cwd=folder, check=True)
        edited = models.read_text().replace("LAYERS = 0", f"LAYERS = {extra_layers}")
        models.write_text(edited.replace("[]", "[bytearray(9000) for _ in range(3)]", 1))

        invocation = Invocation(f"{folder}/torchgate.yaml", f"{folder}/out", base="HEAD")
        own = Project.load(invocation.spec, invocation.baseline)
        with (
            check_out(invocation, own) as base,
            open_runner(Path(folder), invocation) as runner,
        ):
            yield Arena(Criteria(own, own, timed_cases=1), base, runner)
