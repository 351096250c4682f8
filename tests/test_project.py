"""The docs and the package, as a new user meets them."""

import json
import re
import runpy
import subprocess
import sys
import textwrap
import zipfile

import pytest

import gate
from gate.records import Kind, Status
from gate.spec import load_spec
from support import REPOSITORY


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)


def test_the_reference_of_keys_is_current():
    reference = runpy.run_path(str(REPOSITORY / "docs/spec_reference.py"))
    assert reference["page"]() == reference["PAGE"].read_text(), "run `make docs`"


def test_every_status_and_kind_of_finding_is_documented():
    page = (REPOSITORY / "docs/results.md").read_text()
    assert [word for word in (*Status, *Kind) if f"`{word}`" not in page] == []


def test_the_documented_spec_loads(project):
    project.write("models.py", "")
    assert len(load_spec(project.write("spec.yaml", blocks("docs/spec.md", "yaml")[0])).cases) == 8


def test_the_documented_correctness_settings_load(project):
    settings = textwrap.indent("".join(blocks("docs/correctness.md", "yaml")), "    ")
    spec = f"version: 1\nbaseline: b.csv\nmodels:\n  m:\n    factory: a:b\n{settings}"
    [case] = load_spec(project.write("spec.yaml", spec)).cases
    assert case.outputs and case.dynamic and case.known_failures and case.training.loss


def test_the_documented_budgets_load(project):
    spec = "version: 1\nmodels: {m: {factory: 'a:b'}}\n" + blocks("docs/performance.md", "yaml")[0]
    loaded = load_spec(project.write("spec.yaml", spec))
    assert (loaded.geomean_speedup, loaded.cases[0].thresholds.percentile) == (1.2, 95)


def test_every_link_between_the_pages_leads_to_a_file():
    for page in [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")]:
        targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
        assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_page_runs_and_names_everything():
    exec(blocks("docs/api.md", "python")[0], {})
    page = (REPOSITORY / "docs/api.md").read_text()
    assert [name for name in gate.__all__ if name not in page or not getattr(gate, name)] == []


@pytest.mark.parametrize(("example", "cases"), [("demo", 2), ("pretrained", 4)])
def test_the_examples_load(example, cases):
    assert len(load_spec(REPOSITORY / "examples" / example / "torchgate.yaml").cases) == cases


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=REPOSITORY, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        archive.extractall(folder / "unpacked")
    return folder / "unpacked"


def test_the_wheel_puts_no_bound_on_torch(wheel):
    metadata = next(wheel.glob("*.dist-info/METADATA")).read_text()
    assert re.findall(r"Requires-Dist: (torch.*)", metadata) == ["torch"]


def test_the_readmes_first_steps_work_from_the_wheel(wheel, project):
    project.write("models.py", blocks("README.md", "python")[0])
    project.write("torchgate.yaml", blocks("README.md", "yaml")[1])
    started_from = project.torchgate("--help", PYTHONPATH=str(wheel), PYTHONVERBOSE="1").output
    assert str(wheel / "gate" / "cli") in started_from
    run = project.torchgate("run", "--only", "*=1]*", PYTHONPATH=str(wheel))
    assert (run.exit_code, run.case("encoder")["status"]) == (3, "pass"), run.output
    documented = json.loads(blocks("docs/results.md", "json")[0])
    assert documented.keys() <= run.results.keys()
    assert documented["cases"][0].keys() <= run.case("encoder").keys()
    assert project.torchgate("accept", PYTHONPATH=str(wheel)).exit_code == 0
    assert [row["batch_size"] for row in project.rows("baseline.csv")] == ["1"]
