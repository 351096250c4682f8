"""`torchgate init`: writes a spec and a workflow for a model or the tests, and runs the gate.

A factory is the function that builds a model and its inputs.
"""

import os
import re
import shlex
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import limits
from ..engine.workers.probe import probe
from ..errors import FileAccessError, GitError, SelectionError
from ..protocol import Task
from ..records import (
    DEFAULT_OUT,
    DEFAULT_SPEC,
    Description,
    Hub,
    Invocation,
    ModelCase,
    Run,
    ScriptCase,
    Verdict,
)
from ..repo.git import Repository
from ..report import starter
from ..report.console import Console
from ..spec import load_spec
from ..spec.command import name_of_command
from ..spec.editing import with_entry
from ..system.files import read_bytes, write_bytes
from ..units import some
from .finding_tests import command_for_tests
from .run import run_gate

_FACTORY = Path("torchgate_models.py")
_WORKFLOW = Path(".github/workflows/torchgate.yml")


@dataclass(frozen=True)
class Wish:
    """What the user asked `init` for."""

    model: str  # `file:name`, `module:name`, or an id on the Hugging Face Hub. Empty for a command
    params: dict[str, Any]
    inputs: list[tuple[list[int], int | None]]  # each shape, with a bound if it holds integers
    action: str  # what the workflow `uses`
    python: str | None
    command: str | None  # to gate in place of all the tests
    steps: int | None

    @property
    def hub(self) -> Hub | None:
        if ":" in self.model or not self.model:
            return None
        return Hub("timm" if self.model.startswith("timm/") else "transformers", self.model)


def initialise(wish: Wish, console: Console) -> Run | None:
    """Adds the model or the tests to the current folder's files, and runs their gate.

    No file is written until all are prepared. Nothing runs if a factory has blanks to fill in.
    """
    spec = Path(DEFAULT_SPEC)
    known = load_spec(spec).cases if os.path.lexists(spec) else ()
    tests = command_for_tests()
    command = _command_to_gate(wish, tests)
    name = name_of_command(command.split()) if command else _name(wish.model)
    if name in {case.name for case in known}:
        kind = "a model" if wish.model else "an entry"
        remedy = "Edit that one, or add this one by hand."
        raise FileAccessError(f"{spec}: it has {kind} `{name}` already. {remedy}")
    if command:
        entry = starter.render_script(name, command, wish.steps)
        files = {spec: _spec_with("scripts", entry)} | _workflow_file(wish, command, console)
        _write(files, wish, console)
        console.tell(f"Running `{command}` once, to see that it passes ...")
    else:
        console.tell(f"Loading {wish.model} ...")
        description = _describe(wish)
        files = _model_files(name, wish, description) | _workflow_file(wish, "", console)
        _write(files, wish, console)
        if description.missing:
            lack = f"`{description.class_name}` needs {some(description.missing)}"
            console.tell(f"\n{lack}, so fill in `make_{name}` in {_FACTORY}. Then: torchgate run")
            return None

    console.tell("")
    only = (name,) if known else ()
    run = run_gate(Invocation(DEFAULT_SPEC, DEFAULT_OUT, only, python=wish.python), console)
    _tell_next_steps(run, list(dict.fromkeys([*files, *_uncommitted_code(run)])), console)
    if tests and not wish.command and not any(isinstance(case, ScriptCase) for case in known):
        _offer_tests(tests, console, is_in_spec=not wish.model)
    return run


def _command_to_gate(wish: Wish, tests: str | None) -> str:
    """Returns the command that was given or that runs the tests, or "" if a model was named."""
    if wish.model and (wish.command or wish.steps):
        raise SelectionError("Name a MODEL or a --command, and run `init` again for the other.")
    if wish.model:
        return ""
    if wish.params or wish.inputs:
        raise SelectionError("--param and --input are for a MODEL. Name one, or leave them out.")
    if wish.steps and not wish.command:
        raise SelectionError("--steps is for a training script. Give that as --command.")
    command = (wish.command or tests or "").strip()
    if not command:
        remedy = "Name a model, as in `torchgate init models.py:MyModule`, or a --command."
        raise SelectionError(f"There are no tests in this folder. {remedy}")
    return command


def _offer_tests(command: str, console: Console, *, is_in_spec: bool) -> None:
    base = "HEAD"
    with suppress(GitError):
        base = Repository.around(Path.cwd()).main_branch() or base
    console.tell("\nYour tests are a gate with no spec too. To compare all that they compute:")
    console.tell(f"  torchgate compare --base {base} -- {command}")
    if not is_in_spec:
        console.tell("To gate pull requests on that, run `torchgate init`. It adds to the spec:")
        console.tell(f"  scripts:\n    {starter.render_script('tests', command)}".rstrip())


def _model_files(name: str, wish: Wish, description: Description) -> dict[Path, str]:
    files = {}
    factory, params = wish.model, wish.params
    if description.class_name:  # a class, which needs a factory written for it
        files[_FACTORY] = _with_factory(name, wish, description)
        factory, params = f"{_FACTORY}:make_{name}", {}
    entry = starter.render_model(name, factory, params, generates=description.generates)
    files[Path(DEFAULT_SPEC)] = _spec_with("models", entry)
    return files


def _workflow_file(wish: Wish, command: str, console: Console) -> dict[Path, str]:
    needs_pytest = "pytest" in command.split()
    root = _repository_root()
    workflow = Path(os.path.relpath(root / _WORKFLOW))
    if os.path.lexists(workflow):
        needs = " Its `install` has to include pytest." if needs_pytest else ""
        console.tell(f"Left {workflow} as it is.{needs}")
        return {}
    path_in_git = os.path.relpath(DEFAULT_SPEC, root)
    install = _requirements(root, wish.hub)
    if needs_pytest:
        install = f"{install} pytest".lstrip()
    return {workflow: starter.render_workflow(wish.action, path_in_git, install)}


def _write(files: dict[Path, str], wish: Wish, console: Console) -> None:
    for path, text in files.items():
        verb = "Added to" if path.exists() else "Wrote"
        write_bytes(path, text.encode(errors="surrogateescape"))
        console.tell(f"{verb} {path}")
        if path.name == _WORKFLOW.name and wish.action == starter.DEFAULT_ACTION:
            console.tell("In that workflow, put in the OWNER of your torchgate, and a ref it has.")


def _uncommitted_code(run: Run) -> list[Path]:
    """Returns the Python files that the run used and git lacks, which a base would need."""
    root = _repository_root()
    used = {Path(name) for result in run.cases for name in result.measurement.reads}
    code = {file for file in used if file.suffix == ".py" and file.is_relative_to(root)}
    with suppress(GitError):
        code &= {root / name for name in Repository.around(root).untracked()}
    return sorted(Path(os.path.relpath(file)) for file in code)


def _tell_next_steps(run: Run, files: list[Path], console: Console) -> None:
    if run.verdict is not Verdict.PASS:
        console.tell("\nThe files are written. To run the gate again: torchgate run")
        return
    steps = [shlex.join(["git", "add", *map(str, files)]), 'git commit --message "Add torchgate"']
    if not (_repository_root() / ".git").exists():
        steps.insert(0, "git init")
    console.tell("\nThe gate is green. Commit it:")
    console.tell("\n".join(f"  {step}" for step in steps))
    console.tell("Then, to see what your next edit changes:\n  torchgate run --base HEAD")


def _with_factory(name: str, wish: Wish, description: Description) -> str:
    """Returns the text of the factories' file, with a factory for this model added."""
    if wish.hub:
        new = starter.render_hub_factory(name, wish.hub, description)
    else:
        source = wish.model.rpartition(":")[0]
        new = starter.render_class_factory(name, description, wish.params, source)
    if not os.path.lexists(_FACTORY):
        return new
    old = _text_of(_FACTORY)
    if f"def make_{name}(" in old:
        raise FileAccessError(f"{_FACTORY}: it has `make_{name}` already. Add the model by hand.")
    imports, _, function = new.partition("\n\n\n")
    missing = [line for line in imports.splitlines() if line not in ("", *old.splitlines())]
    # The missing imports go before the first definition, and the function after the last.
    header, *definitions = re.split(r"\s*\n(?=def |class |@)", old.rstrip(), maxsplit=1)
    header = "\n".join([header, *missing])
    return "\n\n\n".join([header, *definitions, function])


def _spec_with(section: str, entry: str) -> str:
    """Returns the text of the spec, with an entry added under `models` or `scripts`."""
    spec = Path(DEFAULT_SPEC)
    if not os.path.lexists(spec):
        return starter.render_spec(entry, is_of_tests=section == "scripts")
    text = with_entry(_text_of(spec), entry, section)
    if not text:
        cause = f"`init` finds no safe place in it. Add this under `{section}` by hand"
        raise FileAccessError(f"{spec}: {cause}:\n{entry}")
    return text


def _text_of(path: Path) -> str:
    """Reads a file so that it can be written back byte for byte."""
    return read_bytes(path, limits.SPEC_BYTES).decode(errors="surrogateescape")


def _describe(wish: Wish) -> Description:
    """Loads the model in a worker process, which reports how to build and call it."""
    if wish.model.endswith(".py"):
        raise SelectionError(f"Name a class or factory in that file, as `{wish.model}:Name`.")
    if wish.hub and (wish.params or wish.inputs):
        raise SelectionError("A model's id takes no --param or --input. Edit its factory.")
    params = {"arguments": wish.params, "inputs": wish.inputs}
    case = ModelCase.outside_a_spec(wish.model, factory=wish.model, params=params, hub=wish.hub)
    launches = probe([case], Path.cwd(), wish.python, Task.DESCRIBE)
    with closing(launches):
        return next(launches).describe(f"`{wish.model}` can't be used", SelectionError)


def _name(model: str) -> str:
    """Returns a model's name in the spec, such as `my_net` for `models.py:MyNet`."""
    last = re.split(r"[:/]", model.rstrip("/"))[-1]
    if ":" in model:  # a Python name, whose words may be in CamelCase
        last = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", last)
    return re.sub(r"\W+", "_", last).strip("_").lower() or "model"


def _repository_root() -> Path:
    with suppress(GitError):
        return Repository.around(Path.cwd()).root
    return Path.cwd()


def _requirements(root: Path, hub: Hub | None) -> str:
    """Returns the arguments of `pip install` that the workflow needs."""
    words = [hub.library] if hub else []
    if (root / "requirements.txt").exists():
        words.append("-r requirements.txt")
    elif (root / "pyproject.toml").exists() or (root / "setup.py").exists():
        words.append("-e .")
    return " ".join(words)
