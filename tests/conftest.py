import subprocess
import sys
from pathlib import Path

import pytest
import warm_python
from hypothesis import settings

from github_server import GitHub
from support import XLA_PYTHON, Project
from torchgate.engine.workers.environment import variables_for

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def warm(tmp_path_factory):
    """Gives the path of `warm_python`, which it starts when first asked."""
    python, waiting = tmp_path_factory.mktemp("warm") / "python", []
    python.write_text(f"#!{sys.executable} -IS\n{Path(warm_python.__file__).read_text()}")
    python.chmod(0o755)

    def start():
        if not waiting:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            own = variables_for(threads=1)
            waiting.append(
                subprocess.Popen([sys.executable, python], cwd=python.parent, env=own, **pipes)
            )
            assert waiting[0].stdout.readline() == warm_python.READY
        return str(python)

    yield start
    for process in waiting:
        process.communicate()


@pytest.fixture(scope="module", autouse=True)
def python_of_workers(request, warm):
    Project.python = None if request.node.get_closest_marker("cold") else staticmethod(warm)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    """For one run of many cases that a whole file looks at: starting torch takes seconds."""
    return Project(tmp_path_factory.mktemp("project"))


@pytest.fixture
def github():
    server = GitHub()
    yield server
    server.close()


def pytest_runtest_setup(item):
    if item.get_closest_marker("xla") and not XLA_PYTHON.exists():
        pytest.skip("no torch_xla: `make setup-xla`")
