import pytest
from hypothesis import settings

from github_server import GitHub
from support import XLA_PYTHON, Project

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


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
