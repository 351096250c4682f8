"""The docs and the package, as a new user meets them."""

import json
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from support import REPOSITORY


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    source = shutil.copytree(REPOSITORY / "gate", folder / "source/gate").parent
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder]
    subprocess.run(build, cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        archive.extractall(folder / "unpacked")
    return folder / "unpacked"


def test_the_wheel_puts_no_bound_on_torch(wheel):
    metadata = next(wheel.glob("*.dist-info/METADATA")).read_text()
    assert re.findall(r"Requires-Dist: (torch\b.*)", metadata) == ["torch"]


def test_the_wheel_holds_every_file_of_the_package_under_one_name(wheel):
    def files(folder):
        found = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
        return sorted(path.relative_to(folder) for path in found)

    assert files(wheel / "torchgate") == files(REPOSITORY / "gate")
    assert [path.name for path in wheel.iterdir() if path.suffix != ".dist-info"] == ["torchgate"]


def test_the_readmes_first_steps_work_from_the_wheel(wheel, project):
    project.write("gate.py", "raise SystemExit(9)")
    project.write("models.py", blocks("README.md", "python")[0])
    project.write("torchgate.yaml", blocks("README.md", "yaml")[0])
    started_from = project.torchgate("--help", PYTHONPATH=str(wheel), PYTHONVERBOSE="1").output
    assert str(wheel / "torchgate" / "cli") in started_from
    run = project.torchgate("run", "--only", "*=1]*", PYTHONPATH=str(wheel))
    assert (run.exit_code, run.case("encoder")["status"]) == (0, "pass"), run.output
    documented = json.loads(blocks("docs/reference.md", "json")[0])
    assert documented.keys() <= run.results.keys()
    assert documented["cases"][0].keys() <= run.case("encoder").keys()

    project.write("torchgate.yaml", project.read("torchgate.yaml") + "\nbaseline: baseline.csv\n")
    run = project.torchgate("run", "--only", "*=1]*", PYTHONPATH=str(wheel))
    assert (run.exit_code, run.case("encoder")["status"]) == (3, "pass"), run.output
    assert project.torchgate("accept", PYTHONPATH=str(wheel)).exit_code == 0
    assert [row["batch_size"] for row in project.rows("baseline.csv")] == ["1"]
