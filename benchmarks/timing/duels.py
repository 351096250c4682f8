"""Real duels of `models.py` against its own commit, in a scratch repository."""

import random
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from pathlib import Path

from harness import ONE_THREAD, plan_of, scratch_project

from torchgate.engine.plan import Options
from torchgate.engine.runner import open_runner
from torchgate.repo.base import check_out
from torchgate.store.project import Project

MODELS = ("tiny", "transformer", "convnet")
SOURCE = Path(__file__).with_name("models.py").read_text()

# Keeps a core, the shared caches and the memory bus busy.
NEIGHBOUR = """
import numpy
big, square = numpy.ones(10_000_000), numpy.ones((500, 500))
while True:
    big.copy(), square @ square
"""


@contextmanager
def neighbour():
    process = subprocess.Popen([sys.executable, "-c", NEIGHBOUR], env=ONE_THREAD)
    try:
        yield
    finally:
        process.kill()
        process.wait()


def noise(kind):
    return neighbour() if kind == "busy" else nullcontext()


def write_spec(project, threads):
    device = {"threads": threads, "backends": ["eager", "inductor"]}
    models = {name: {"factory": f"models.py:{name}", "results": "ignore"} for name in MODELS}
    project.write("models.py", SOURCE)
    project.write("torchgate.yaml", {"devices": {"cpu": device}, "models": models})
    return Project.load(str(project.folder / "torchgate.yaml"), None)


@contextmanager
def duels(threads):
    """Yields a function that makes another edit, measures a case, and returns its evidence."""
    with scratch_project() as project:
        own, options = write_spec(project, threads), Options(project.folder / "torchgate-out")
        with (
            check_out(project.commit(), own, options.written) as bases,
            open_runner(own.spec, options) as runner,
        ):

            def duel(model, backend, extra_layers=0, **fields):
                ballast = f"[bytearray({random.randrange(100, 200_000)}) for _ in range(3)]"
                edited = SOURCE.replace("LAYERS = 0", f"LAYERS = {extra_layers}")
                project.write("models.py", edited.replace("[]", ballast, 1))
                [case] = own.spec.select((f"{model}/cpu/{backend}/*",))
                plan = plan_of(own, case, *bases.of(case).side(case), **fields)
                found = runner.measure(plan)
                assert not found.failure and not found.duel.no_base, found
                return plan.evidence, found

            yield duel
