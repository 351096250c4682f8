"""Every command, spec and workflow that the docs show."""

import inspect
import operator
import re
import runpy
import shlex

import click
import pytest
import yaml

import torchgate
from support import REPOSITORY
from torchgate.catalog.backends import BACKENDS
from torchgate.catalog.metrics import METRICS
from torchgate.cli import torchgate as command
from torchgate.github.inputs import INPUTS
from torchgate.records import Effect, Kind, Results, Status
from torchgate.spec import load_spec

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
REFERENCE = REPOSITORY / "docs/reference.md"
CONTEXT = click.Context(command)
COMMANDS = {name: command.get_command(CONTEXT, name) for name in command.list_commands(CONTEXT)}


def blocks(language):
    pattern = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    return [
        pytest.param(text, id=page.name)
        for page in PAGES
        for text in pattern.findall(page.read_text())
    ]


def flags_of(command):
    return {flag for parameter in command.params for flag in parameter.opts if flag.startswith("-")}


@pytest.mark.parametrize("block", blocks("sh"))
def test_each_command_line_is_one_that_the_command_takes(block):
    for line in block.replace("\\\n", "").splitlines():
        program, *words = shlex.split(line, comments=True)
        if program == "docker" and words[0] == "run":
            program, *words = words[words.index("torchgate") :]
        if program == "torchgate":
            COMMANDS[words[0]].make_context(words[0], words[1:])
        elif program == "make":
            assert f"\n{words[0]}:" in (REPOSITORY / "Makefile").read_text()
        else:
            assert program in ("pip", "git", "docker", "pytest")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_links_in_the_text_exist(page):
    text = page.read_text()
    for name, rest in re.findall(r"`torchgate ([a-z-]+)([^`]*)`", text):
        assert name == "sweep" or set(re.findall(r"--[a-z-]+", rest)) <= flags_of(COMMANDS[name])
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in (re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings)


@pytest.mark.parametrize("block", blocks("yaml"))
def test_each_spec_loads_and_each_step_has_our_inputs(block, project):
    data = yaml.safe_load(block)
    if isinstance(data, list):
        steps = [step for step in data if "torchgate" in step.get("uses", "")]
        assert steps and all(step["with"].keys() <= INPUTS.keys() for step in steps)
        return
    for file in re.findall(r"[\w/]+\.(?:py|onnx)", block):
        project.write(file, "")
    if not data.keys() & {"models", "scripts"}:
        block += "models: {m: {factory: a:b}}\n"
    spec = load_spec(project.write("spec.yaml", block))
    assert spec.cases and not spec.gaps


@pytest.mark.parametrize("spec", sorted(REPOSITORY.glob("examples/[!w]*/*.yaml")), ids=str)
def test_each_example_loads(spec):
    assert load_spec(spec).cases


@pytest.mark.parametrize("block", blocks("python"))
def test_each_piece_of_python_runs(block, project, monkeypatch):
    monkeypatch.chdir(project.folder)
    exec(block, {})


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_reference_is_current():
    generator = runpy.run_path(str(REFERENCE.with_suffix(".py")))
    assert generator["page"]() == REFERENCE.read_text(), "run `make docs`"


def test_the_reference_has_every_public_name():
    code = re.findall(r"`([^`\n]+)`", REFERENCE.read_text())
    names = {*code, *(name for text in code for name in re.findall(r"[\w-]+", text))}
    flags = [flag for command in COMMANDS.values() for flag in flags_of(command)]
    public = [*torchgate.__all__, *COMMANDS, *flags, *BACKENDS, *(m.name for m in METRICS)]
    public += map(str, (*Status, *Kind, *Effect, *Results))
    assert [name for name in public if name not in names] == []
    assert all(getattr(torchgate, name) for name in torchgate.__all__)


def test_the_reference_gives_each_functions_real_parameters():
    calls = re.findall(r"`([\w.]+)\(([\w, ]*)\)`", REFERENCE.read_text())
    ours = {name: listed for name, listed in calls if name.split(".")[0] in torchgate.__all__}
    assert ours.keys() >= {name for name in torchgate.__all__ if name.islower()}
    for name, listed in ours.items():
        function = operator.attrgetter(name)(torchgate)
        assert listed == ", ".join(inspect.signature(function).parameters), name
