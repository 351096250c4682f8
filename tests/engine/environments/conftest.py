import os
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from support import REPOSITORY, Project
from torchgate.engine.environments import Environments
from torchgate.engine.plan import Options
from torchgate.engine.workers.environment import script_variables
from torchgate.records import codec
from torchgate.repo.base import check_out
from torchgate.report.console import Console
from torchgate.store import project as store
from wheels import Venv, offline, write_wheel

SPEC = "scripts: {s: {script: show.py, metrics: {gain: {better: lower}}}}\n"
GUARDED = """
import pathlib, runpy, sys
runpy.run_path(sys.argv[1] + "/worker/process/boot.py")["import_package"](pathlib.Path(sys.argv[1]))
from torchgate.protocol import Sources, Usage
from torchgate.records import codec
from torchgate.worker.process.sources import SourceGuard
guard = SourceGuard.install(codec.loads(Sources, sys.argv[2]))
"""


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    """A folder of wheels, which is the only place that packages come from."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    for name, value in offline(tmp_path).items():
        monkeypatch.setenv(name, value)
    for name in ("lib", "other", "third"):
        for version in ("1.0", "2.0"):
            write_wheel(tmp_path / "wheels", name, version)
    return tmp_path / "wheels"


@pytest.fixture
def venv(tmp_path, wheels):
    return Venv(tmp_path / "venv")


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project")
    project.write("torchgate.yaml", SPEC)
    project.write("show.py", "")
    return project


@dataclass
class Provided:
    side: object
    duel: object
    python: str

    @property
    def upgrades(self):
        assert not self.duel.no_base, self.duel.no_base
        return [str(upgrade) for upgrade in self.duel.upgrades]

    def in_working_tree(self):
        sources = replace(self.side.sources, tree=self.side.sources.head)
        side = replace(self.side, folder=Path(sources.head), sources=sources, python=None)
        return replace(self, side=side)

    def says(self, code):
        """Runs code on the base's side, under its `guard`, and returns its last line."""
        assert self.side, self.duel.no_base
        folder = self.side.folder
        variables = script_variables(self.side.case.device, folder, str(folder))
        arguments = (REPOSITORY / "gate", codec.dumps(self.side.sources))
        command = [self.side.python or self.python, "-c", GUARDED + code, *arguments]
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
        return (done.stdout + done.stderr).splitlines()[-1]


@pytest.fixture
def provide(project):
    """Gives the base's side for what the working tree has changed since HEAD."""
    with ExitStack() as stack:

        def provide(venv):
            own = store.Project.load(project.folder / "torchgate.yaml")
            base = stack.enter_context(check_out("HEAD", own, [])).usual
            environments = Environments(Options(Path("out"), venv.python), Console())
            return Provided(*environments.side(base, own.spec.cases[0]), venv.python)

        yield provide
